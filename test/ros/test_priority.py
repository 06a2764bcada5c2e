import os
import threading

from aloha_act.ros.priority import lower_new_thread_priority


def test_only_the_threads_started_within_the_context_get_a_lower_priority():
    done, default = threading.Event(), os.nice(0)
    earlier, later = (threading.Thread(target=done.wait) for _ in range(2))
    earlier.start()
    with lower_new_thread_priority():
        later.start()
    levels = [os.getpriority(os.PRIO_PROCESS, thread.native_id) for thread in (earlier, later)]
    done.set()
    assert (os.nice(0), *levels) == (default, default, min(default + 5, 19))

/* Preloaded, this makes every named pipe a V4L2 webcam, so that OpenCV's real backend runs.
 *
 * Each record written to the pipe is one frame. Like a real camera, it picks its nearest mode
 * and clamps controls without complaint: 64x48, 30 or 60 Hz, YUYV and perhaps MJPG. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WIDTH = 64, HEIGHT = 48, BYTES = WIDTH * HEIGHT * 2 };
struct record { int64_t stamp_us; uint32_t yuyv; uint16_t unplugged, jpeg_bytes; /* follow */ };

int exposure_mode = -1, exposure = -1, autofocus = -1, focus = -1; /* the tests read these */
int has_mjpg; /* and set this */
static uint32_t *buffers[VIDEO_MAX_FRAME], fps = 30, unplugged, is_mjpg;

static int is_pipe(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
}

static int fail(int code) {
    errno = code;
    return -1;
}

static int *control(uint32_t id) {
    switch (id) {
    case V4L2_CID_EXPOSURE_AUTO: return &exposure_mode;
    case V4L2_CID_EXPOSURE_ABSOLUTE: return &exposure;
    case V4L2_CID_FOCUS_AUTO: return &autofocus;
    case V4L2_CID_FOCUS_ABSOLUTE: return &focus;
    }
    return NULL;
}

static int set_control(struct v4l2_control *request) {
    int *value = control(request->id);
    if (!value) return fail(EINVAL);
    if (value == &exposure && exposure_mode != V4L2_EXPOSURE_MANUAL) return fail(EACCES);
    if (value == &focus && autofocus) return fail(EACCES);
    *value = request->value > 250 ? 250 : request->value;
    return 0;
}

static int dequeue(int fd, struct v4l2_buffer *buffer) {
    struct record frame;
    if (unplugged) return fail(ENODEV);
    if (read(fd, &frame, sizeof frame) < 0) return -1;
    if ((unplugged = frame.unplugged)) return fail(ENODEV);
    for (int i = 0; i < BYTES / 4; i++) buffers[0][i] = frame.yuyv;
    if (read(fd, buffers[0], frame.jpeg_bytes) < 0) return -1;
    buffer->index = 0;
    buffer->length = BYTES;
    buffer->bytesused = is_mjpg ? frame.jpeg_bytes : BYTES;
    buffer->timestamp = (struct timeval){frame.stamp_us / 1000000, frame.stamp_us % 1000000};
    return 0;
}

int ioctl(int fd, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *data = va_arg(arguments, void *);
    va_end(arguments);
    if (_IOC_TYPE(request) != 'V' || !is_pipe(fd)) return syscall(SYS_ioctl, fd, request, data);

    struct v4l2_buffer *buffer = data;
    struct v4l2_control *setting = data;
    struct v4l2_pix_format *format = &((struct v4l2_format *)data)->fmt.pix;
    struct v4l2_fract *period = &((struct v4l2_streamparm *)data)->parm.capture.timeperframe;
    switch ((uint32_t)request) {
    case VIDIOC_QUERYCAP:
        ((struct v4l2_capability *)data)->capabilities = V4L2_CAP_VIDEO_CAPTURE;
        return unplugged = 0;
    case VIDIOC_S_FMT:
        is_mjpg = has_mjpg && format->pixelformat == V4L2_PIX_FMT_MJPEG;
        fps = 30; /* fall through */
    case VIDIOC_G_FMT:
        *format = (struct v4l2_pix_format){
            WIDTH, HEIGHT, is_mjpg ? V4L2_PIX_FMT_MJPEG : V4L2_PIX_FMT_YUYV,
            V4L2_FIELD_NONE, WIDTH * 2, BYTES};
        return 0;
    case VIDIOC_S_PARM: fps = period->denominator > 45 ? 60 : 30; /* fall through */
    case VIDIOC_G_PARM: *period = (struct v4l2_fract){1, fps}; return 0;
    case VIDIOC_QUERYBUF: buffer->length = BYTES; buffer->m.offset = buffer->index; return 0;
    case VIDIOC_DQBUF: return dequeue(fd, buffer);
    case VIDIOC_QUERYCTRL: return control(setting->id) ? 0 : fail(EINVAL);
    case VIDIOC_G_CTRL: setting->value = *control(setting->id); return 0;
    case VIDIOC_S_CTRL: return set_control(setting);
    case VIDIOC_REQBUFS: case VIDIOC_QBUF: case VIDIOC_STREAMON: case VIDIOC_STREAMOFF: return 0;
    }
    return fail(ENOTTY);
}

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
    if (fd < 0 || !is_pipe(fd))
        return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
    return buffers[offset] =
               mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

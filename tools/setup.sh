#!/bin/sh
# Makes .venv, with rclpy from the sourced ROS 2 if there is one and from wheels if not.
set -eu
cd "$(dirname "$0")/.."

# Sets `python` to the first of the given ones that runs the code. $PYTHON replaces them all.
find_python() {
    code=$1
    shift
    for candidate; do
        python=${PYTHON:-$candidate}
        "$python" -c "$code" 2>/dev/null && return
    done
    return 1
}
newest=$(cat .python-version)  # that rclpy and h5py have wheels for
has_ros='import rclpy, sys; sys.exit(sys.prefix in rclpy.__file__)'
has_wheels="import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, ${newest#3.}))"

if find_python "$has_ros" python3 /usr/bin/python3; then
    extras=sim,export,test,dev sharing=--system-site-packages
elif find_python "$has_wheels" "python$newest" python3; then
    extras=ros,sim,export,test,dev sharing=
else
    echo "The ROS 2 wheels need Python 3.10 to $newest. Install one: make setup PYTHON=python$newest" >&2
    exit 1
fi
[ -x .venv/bin/pip ] || "$python" -m venv $sharing .venv
.venv/bin/python -m pip install --upgrade --quiet pip
.venv/bin/python -m pip install --constraint constraints.txt --editable ".[$extras]"
.venv/bin/python -m pip install --quiet --no-deps gym-aloha==0.1.5  # the extra lacks it from Python 3.13

renders() {
    .venv/bin/python -c 'import aloha_act.sim, mujoco; mujoco.GLContext(8, 8).free()' 2>/dev/null
}
packages="libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0 libgl1"
if ! renders && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update && apt-get install --yes $packages
fi
if ! renders; then
    echo "Headless rendering needs EGL. On Debian or Ubuntu: sudo apt-get install $packages" >&2
    exit 1
fi

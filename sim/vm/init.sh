#!/busybox sh
# shellcheck shell=sh disable=SC2154
# The guest's first process. It makes a root of the host's files, whose changes
# stay in memory, and starts the agent there. /settings holds the variables.
set -e
/busybox mkdir -p /bin /proc /host /changes /new
/busybox mount -t proc proc /proc
/busybox --install -s /bin
export PATH=/bin
. /settings
for module in /modules/*; do
	[ ! -e "$module" ] || insmod "$module"
done

share=trans=virtio,version=9p2000.L,msize=512000,cache=loose
mount -t 9p -o "ro,$share" host /host
mount -t tmpfs -o mode=755 changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /new
[ -z "$additions" ] || cp -a "/host$additions/." /new/
# The host may be a container, but the guest is none.
rm -f /new/.dockerenv
mkdir -p "/new/usr/lib/modules/$release"
mount -o bind "/host$modules" "/new/usr/lib/modules/$release"
if [ -n "$workdir" ]; then
	mount -t 9p -o "$share" work "/new$workdir"
fi

mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs devtmpfs /new/dev
mkdir /new/dev/pts /new/dev/shm
mount -t devpts devpts /new/dev/pts
mount -t tmpfs shm /new/dev/shm
mount -t tmpfs -o mode=755 run /new/run
ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr
mkdir /new/run/mlx5sim
ln -s "$agent" /new/run/mlx5sim/agent

if [ -z "$systemd" ]; then
	# The shell stays, to reap orphans.
	exec switch_root /new /bin/sh -c '/run/mlx5sim/agent guest; exit'
fi

# systemd gets its targets, udev and the journal, and none of the host's other
# units: those would start its servers, and clean the shared directory.
units=/run/mlx5sim/units
mkdir "/new$units"
cd /new/usr/lib/systemd/system
cp -P ./*.target systemd-journald.service systemd-journald.socket systemd-udevd.service systemd-udevd-*.socket "/new$units"
cd /
cat >"/new$units/mlx5sim.service" <<UNIT
[Unit]
Wants=systemd-journald.service
[Service]
ExecStart=/run/mlx5sim/agent guest
StandardOutput=tty
TasksMax=infinity
UNIT
SYSTEMD_UNIT_PATH=/run/systemd/system:/run/systemd/transient:/usr/local/lib/systemd/system:$units SYSTEMD_GENERATOR_PATH=/run/mlx5sim/none \
	exec switch_root /new "$systemd" --unit=mlx5sim.service --show-status=no

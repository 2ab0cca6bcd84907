#!/busybox sh
# shellcheck shell=sh
# The guest's first process. It echoes TCP on port 7, and runs each line that
# comes from the second serial port. The guest sends no frame by itself.
/busybox mkdir -p /bin /proc /sys /dev
/busybox mount -t proc proc /proc
/busybox --install -s /bin
export PATH=/bin
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do
	insmod "$module"
done
ip link set lo up
nc -ll -p 7 -e dd bs=64k status=none &

exec </dev/ttyS1 >/dev/ttyS1 2>&1
stty raw -echo
echo "status 0"
while read -r line; do
	sh -ec "$line" </dev/null
	echo "status $?"
done

#!/bin/busybox sh
# shellcheck shell=dash
# The guest's init. It overlays the rig's files on the host's root, runs /command there, reports its
# exit status, and powers off. The command's writes stay in memory.
set -e

/bin/busybox --install -s /bin
mkdir -p /machine /rig /changes /guest /proc /sys
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done

mount_share() { mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"; }
mount_share machine /machine ro,cache=loose
mount_share rig /rig ro,cache=loose
mount -t tmpfs changes /changes
mkdir /changes/files /changes/work
mount -t overlay -o lowerdir=/rig:/machine,upperdir=/changes/files,workdir=/changes/work root /guest
[ ! -s /out-path ] || mount_share out "/guest$(cat /out-path)" rw

mkdir /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
for folder in proc sys dev; do mount --bind /$folder /guest/$folder; done
mount -t tmpfs shm /guest/dev/shm
hostname guest

# The kernel loads modules on demand from its own root, and not from the command's.
printf '#!/bin/sh\nexec chroot /guest /usr/sbin/modprobe "$@"\n' >/bin/load-module
chmod +x /bin/load-module
echo /bin/load-module >/proc/sys/kernel/modprobe

port() { echo "/dev/$(grep -lx "$1" /sys/class/virtio-ports/*/name | cut -d/ -f5)"; }
# A port opens only once, so the command gets a pipe.
mkfifo -m 666 /output
cat /output >"$(port output)" &
status=0
env -i PATH=/usr/sbin:/usr/bin HOME=/tmp /bin/chroot /guest /usr/bin/bash -c "$(cat /command)" \
  </dev/null >/output 2>&1 || status=$?
[ -e /guest/dev/shm/.started ] || status=125

# A process that outlives the command holds the pipe open, and is not waited for.
for _ in $(seq 20); do
  kill -0 $! 2>/dev/null || break
  sleep 0.1
done
echo $status >"$(port status)"
poweroff -f

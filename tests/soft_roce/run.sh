#!/usr/bin/env bash
# Runs a command under an emulated kernel that has Soft-RoCE devices. See docs/soft-roce.md.
set -euo pipefail

readonly KERNEL_OPTIONS=(
  console=ttyS0 loglevel=5 panic=-1
  # A kernel that patches its own code while a second CPU runs can crash under QEMU 7.2. It does so
  # mostly as it boots and loads modules, so further CPUs start only after that.
  maxcpus=1
  # On a busy machine, the timers would look broken.
  tsc=reliable no_timer_check
  # Work that is slow in emulation, and of no use here.
  mitigations=off cryptomgr.notests init_on_alloc=0 clearcpuid=rep_good
)

usage() {
  cat <<'END'
Usage: run.sh [OPTION]... COMMAND [ARGUMENT]...

  --rails N          Rails, from 1 to 8 (default: 1). Rail N is the wire from aN to bN.
  --both-ends        Put a NIC on bN too, and not only on aN
  --timeout SECONDS  With the boot (default: 600)
  --cpus N           (default: 1)
  --memory GIB       (default: 4)
  --out FOLDER       The one folder in which the command's writes reach this machine
  --console FILE     Keep the kernel's log
  --prefix FOLDER    What provision.sh printed (default: run it)

The status is the command's; 124 if time ran out; 125 if the rig failed.
END
}

fail() {
  printf 'soft-roce: %s\n' "$1" >&2
  exit "${2:-125}"
}

here=$(dirname "$(readlink -f "$0")")
rails=1 ends=a timeout=600 cpus=1 memory=4 out='' console='' prefix=''

while [[ ${1:-} == -* ]]; do
  case $1 in
    --help) usage && exit ;;
    --both-ends) ends='a b' ;;
    --rails | --timeout | --cpus | --memory)
      [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || fail "$1 takes a positive number, not '${2:-}'"
      printf -v "${1#--}" %s "$2"
      shift
      ;;
    --out | --console | --prefix)
      [[ -n ${2:-} ]] || fail "$1 takes a path"
      printf -v "${1#--}" %s "$(readlink -m -- "$2")"
      shift
      ;;
    *) fail "there is no option '$1'; see --help" ;;
  esac
  shift
done
(($# > 0)) || fail "no command was given; see --help"
((rails <= 8)) || fail "--rails takes at most 8"
[[ -z $out || -d $out ]] || fail "there is no folder $out"
[[ -n $prefix ]] || prefix=$("$here/provision.sh") || exit 125
[[ -e $prefix/.complete ]] || fail "the rig is not in $prefix: run $here/provision.sh"
root=$prefix/root

scratch=$(mktemp -d) qemu=''
trap '[[ -z $qemu ]] || kill "$qemu"; rm -rf "$scratch"' EXIT
console=${console:-$scratch/console}

write_command() {
  local name cpu
  echo 'set -e'
  printf '%q ' "$here/network.sh" "$rails" "$ends"
  printf '\nulimit -l unlimited -n 65536\n'
  for ((cpu = 1; cpu < cpus; cpu++)); do echo "echo 1 >/sys/devices/system/cpu/cpu$cpu/online"; done
  # ofi_rxm asks for 256 completions for each of this many peers, and Soft-RoCE has 32,767 at most.
  echo 'export FI_UNIVERSE_SIZE=64'
  for name in $(compgen -e); do
    [[ $name =~ ^(WEFT_|FI_|NCCL_|OFI_NCCL_|GTEST_|GLIBC_TUNABLES$|LD_LIBRARY_PATH$) ]] || continue
    printf 'export %s=%q\n' "$name" "${!name}"
  done
  printf 'cd %q\n: >/dev/shm/.started\nexec' "$PWD"
  printf ' %q' "$@"
  echo
}

cp -a "$prefix/initramfs" "$scratch"
install "$here/init.sh" "$scratch/initramfs/init"
write_command "$@" >"$scratch/initramfs/command"
printf %s "$out" >"$scratch/initramfs/out-path"
(cd "$scratch/initramfs" && find . | bin/busybox cpio -o -H newc -R 0:0 2>/dev/null) >"$scratch/initrd"

shares=()
share() {
  shares+=(-virtfs "local,mount_tag=$1,path=${2//,/,,},readonly=$3,security_model=none,multidevs=remap")
}
share machine / on
share rig "$root" on
[[ -z $out ]] || share out "$out" off

modules=$root/usr/lib/x86_64-linux-gnu/qemu
[[ ! -d $modules ]] || export QEMU_MODULE_DIR=$modules
# QEMU opens its output anew, which would truncate a file that ours is redirected to.
mkfifo "$scratch/output"
PATH=$root/usr/bin:$PATH LD_LIBRARY_PATH=$root/usr/lib/x86_64-linux-gnu \
  timeout --foreground --kill-after=5 "$timeout" qemu-system-x86_64 \
  -accel tcg,thread=multi -cpu Nehalem -smp "$cpus" -m "${memory}G" \
  -nodefaults -no-user-config -nic none -display none -no-reboot \
  -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" \
  -kernel "$root"/boot/vmlinuz-* -initrd "$scratch/initrd" \
  -append "${KERNEL_OPTIONS[*]}" \
  -serial "file:$console" -device virtio-serial-pci \
  -chardev file,id=output,path=/dev/stdout -device virtserialport,chardev=output,name=output \
  -chardev "file,id=status,path=${scratch//,/,,}/status" -device virtserialport,chardev=status,name=status \
  "${shares[@]}" </dev/null >"$scratch/output" &
qemu=$!
cat "$scratch/output" &
status=0
wait "$qemu" || status=$?
qemu=''
wait

if [[ ! -s $scratch/status ]]; then
  # Without the trace of a panic, which follows any failure of init.sh and would hide its message.
  [[ ! -e $console ]] || sed '/Kernel panic/q' "$console" | tail -n 20 >&2
  ((status != 124 && status != 137)) || fail "the command did not end within $timeout s" 124
  fail "the guest ended without a status"
fi
if grep -qE 'BUG:|WARNING: CPU|Oops' "$console"; then
  echo "soft-roce: the guest's kernel reported a fault of its own; --console keeps its log" >&2
fi
exit "$(<"$scratch/status")"

#!/usr/bin/env bash
# usage: avx512.sh FOLDER PROGRAM...
# Runs each test program's AVX-512 variant on the Ice Lake that Bochs emulates instruction by instruction.
# FOLDER holds the unpacked Debian packages of a kernel and of a static busybox.
set -euo pipefail
packages=$1 && shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$work"/{root/tests,disc}
cp "$packages/bin/busybox" "$work/root"
for program; do
    strip -o "$work/root/tests/${program##*/}" "$program"
    ldd "$program" | grep -o '/[^ ]*' | xargs cp -Ln --parents -t "$work/root"
done
cd "$work"
cat >root/init <<'END'
#!/busybox sh
export OPENBLAS_CORETYPE=Haswell # Bochs refuses an instruction in OpenBLAS's own AVX-512 products
for test in /tests/*; do "$test" avx512 && echo "$test passed"; done
/busybox sleep 1
/busybox poweroff -f
END
chmod +x root/init
(cd root && find . | cpio --quiet -o -H newc) >disc/initrd
cp "$packages"/boot/vmlinuz-* disc/linux
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 disc
# Linux and Bochs disagree on the size of the compact register save area, so it goes unused.
echo 'default linux initrd=initrd console=ttyS0,115200 quiet mitigations=off cryptomgr.notests' \
    'clearcpuid=xsaves,xsavec,pku,fsrm noxsaves' >disc/isolinux.cfg
genisoimage -quiet -o disc.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table disc

cat >bochsrc <<'END'
megs: 1024
cpu: model=corei7_icelake_u, ips=400000000
display_library: term
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
log: log
panic: action=fatal
sound: driver=dummy
END
echo continue >commands
# Bochs wants a terminal, and exits with 1 when its guest powers off.
TERM=xterm timeout 1h script -qc 'bochs -q -rc commands' /dev/null </dev/null >/dev/null
cat console
(($(grep -c '^/tests/.* passed' console) == $#))

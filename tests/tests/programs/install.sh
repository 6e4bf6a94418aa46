# Lays the unpacked packages in $FILES over /usr and /etc, in the lab's mount namespace.
set -eu

# What a program writes in those folders stays in the lab's memory.
mkdir /run/layers /run/layers/files
mount --bind "$FILES" /run/layers/files
for folder in usr etc; do
    upper=/run/layers/$folder
    mkdir "$upper" "$upper-work"
    # An overlay does not show what is mounted inside its layers, such as the lab's resolver files.
    [ $folder != etc ] || cp /etc/resolv.conf /etc/hosts /etc/nsswitch.conf "$upper"
    mount -t overlay -o "lowerdir=/run/layers/files/$folder:/$folder,upperdir=$upper,workdir=$upper-work" lab /$folder
done
mkdir -p /dev/shm
for folder in /var/lib /var/log /var/tmp /var/cache /dev/shm; do mount -t tmpfs lab $folder; done

# Nothing may reach the machine's files, cgroups or kernel settings. Those under net/ are each namespace's own.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
for folder in / /proc/sys /sys $(findmnt -lRno TARGET /sys/fs/cgroup); do mount -o remount,bind,ro "$folder"; done
# The programs would load modules from the first of these, and an AppArmor profile by the second.
for folder in /usr/lib/modules /sys/kernel/security; do [ ! -d $folder ] || mount -t tmpfs -o ro lab $folder; done

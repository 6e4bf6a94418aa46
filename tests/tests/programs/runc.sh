#!/bin/sh
# runc for a lab whose cgroups are read-only. A rootless runc does without them, unless the container names one.
for argument; do
    [ "${previous-}" != --bundle ] || sed -i 's/"cgroupsPath":"[^"]*"/"cgroupsPath":""/' "$argument/config.json"
    previous=$argument
done
exec /usr/sbin/runc --rootless true "$@"

# From here on, every node's job is the same. It reads inputs/ and writes output/.

note() { printf '%s=%s\n' "$1" "$2" >>output/receipt; }

# Runs a command until the deadline. A signal goes to that command alone, which has 20 s to end.
limited() {
    left_s=$((ends_at - $(date +%s)))
    [ "$left_s" -gt 0 ] || return 124
    [ -z "$stopping" ] || return 143
    timeout --foreground --kill-after=20 "$left_s" "$@" </dev/null &
    child=$!
    wait "$child"
    status=$?
    while kill -0 "$child" 2>/dev/null; do
        wait "$child"
        status=$?
    done
    child=
    return "$status"
}

stop() {
    stopping=yes
    [ -z "$child" ] || kill "$child"
}

install_bundle() {
    scratch=$(mktemp -d) || return
    environment=$scratch/venv
    mkdir "$scratch/bundle" &&
        limited tar -xzf "$bundle" -C "$scratch/bundle" --strip-components=1 &&
        limited "$shell" "$scratch/bundle/install.sh" "$environment"
}

certify() {
    if [ -n "$bundle" ]; then install_bundle || return; fi
    if [ -n "$environment" ]; then PATH=$environment/bin:$PATH; fi
    limited "$shell" -ec "$commands"
}

keep_result() {
    kept=$keep/$(printf %s "$machine" | tr -c 'A-Za-z0-9.-' _)/$token
    mkdir -p "$kept" && cp output/run/result.json "$kept/" && chmod a+rX "$kept/.." "$kept" "$kept"/*
}

# First, since HTCondor holds a job whose output is missing. An earlier run is never mixed in.
mkdir output || exit 4
exec >output/job.log 2>&1
child='' stopping='' scratch=''
trap stop TERM INT
trap '' HUP
shell=$(command -v bash || echo /bin/sh)
export PATH="${PATH:-/usr/local/bin:/usr/bin:/bin}" HOME="${HOME:-$PWD}" GPUACCEPT_NODE="$machine"
ends_at=$(($(date +%s) + deadline_s))
note token "$token"
note machine "$machine"
note started "$(date +%s.%N)"

certify
code=$?

note ended "$(date +%s.%N)"
note exit_code "$code"
[ ! -f output/run/result.json ] || note result_sha256 "$(sha256sum <output/run/result.json | cut -c-64)"
[ -z "$keep" ] || keep_result
[ -z "$scratch" ] || rm -rf "$scratch"
exit "$code"

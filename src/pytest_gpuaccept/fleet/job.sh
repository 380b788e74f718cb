# From here on, every node's job is the same. It reads inputs/ and writes output/.

note() { printf '%s=%s\n' "$1" "$2" >>output/receipt; }

# A signal, like the deadline, goes once and to the run alone, which then has 20 s to end.
stop() {
    [ -n "$stopping" ] || kill "$child"
    stopping=yes
}

keep_result() {
    kept=$keep/$(printf %s "$machine" | tr -c 'A-Za-z0-9.-' _)/$token
    (umask 022 && mkdir -p "$kept" && cat output/run/result.json >"$kept/result.json")
}

# First, since HTCondor holds a job whose output is missing. An earlier run is never mixed in.
mkdir output || exit 4
exec >output/job.log 2>&1
trap '' HUP
GPUACCEPT_SCRATCH=$(mktemp -d) || exit 4
export PATH="${PATH:-/usr/local/bin:/usr/bin:/bin}" HOME="${HOME:-$PWD}"
export GPUACCEPT_NODE="$machine" GPUACCEPT_SCRATCH
note token "$token"
note machine "$machine"
note started "$(date +%s.%N)"

shell=$(command -v bash || echo /bin/sh)
timeout --foreground --kill-after=20 "$deadline_s" "$shell" -ec "$commands" </dev/null &
child=$! stopping=''
trap stop TERM INT
wait "$child"
code=$?
while kill -0 "$child" 2>/dev/null; do # a signal ends the wait, not the run
    wait "$child"
    code=$?
done

note ended "$(date +%s.%N)"
note exit_code "$code"
if [ -f output/run/result.json ]; then
    note result_sha256 "$(sha256sum <output/run/result.json | cut -c-64)"
    [ -z "$keep" ] || keep_result
fi
rm -rf "$GPUACCEPT_SCRATCH"
exit "$code"

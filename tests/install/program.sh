#!/usr/bin/env bash
# An installed gyre runs the demo and the built-in studies after a move, and leaves its prefix as it was.
# shellcheck source=tests/install/setup.sh
source "$(dirname "$0")/setup.sh"

cmake --install "$build" --prefix first >/dev/null
mv first "moved tree"
prefix="$folder/moved tree"
studies=$prefix/share/gyre/studies
ln -s "$prefix/bin/gyre" gyre
gyre=$folder/gyre

# A study that the checkout lacks, registered and not yet run.
cat >"$studies/tiny.toml" <<'END'
hypothesis = "It runs."
limits = "Tiny."
seeds = [1, 2]
settings = {data = "copy", layers = 1, heads = 2, width = 16, batch = 2, steps = 2}
arms.muon.optimizer = "muon"
END
"$gyre" study register tiny --out "$studies/tiny"
chmod -R a-w "$prefix"
listing() { find "$prefix" -printf '%p %s %T@\n' | sort; }
before=$(listing)

mkdir home
cd home
gives_the_checkouts_verdict "$gyre"
[[ ! -e runs ]]

"$gyre" study run tiny
cmp runs/studies/tiny/registration.toml "$studies/tiny/registration.toml"
[[ $("$gyre" study verdict tiny) == *"2 runs"* ]]
[[ -z $(find runs ! -perm -u+w) ]]

# Its path stands for its name, and the runs that came with it count.
[[ $("$gyre" study run "$studies/d001-followup.toml" --json) == *'"made": 0'* ]]
[[ -s runs/studies/d001-followup/report.html ]]

"$gyre" demo --steps 1
[[ -s runs/demo-1/report.html ]]
[[ $(listing) == "$before" ]]

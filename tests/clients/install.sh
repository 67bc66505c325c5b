#!/usr/bin/env bash
# Installs the TypeScript compiler and mem0's clients, two major versions of each, where programs.py looks for them.
# They have a folder of their own, so nothing that they need gets into keepfs's environment. It needs npm and Node.js 20.
set -euo pipefail
here=$(dirname "$0")
folder=${KEEPFS_TEST_CLIENTS:-${XDG_CACHE_HOME:-$HOME/.cache}/keepfs-ci-clients}

wanted() { cat "$here/package.json" "$0"; }
if wanted | cmp -s - "$folder/installed"; then exit 0; fi
mkdir -p "$folder"
cp "$here/package.json" "$folder/package.json"
# mem0ai's peers are the databases and models of its local library, which its client does not use.
npm install --prefix "$folder" --legacy-peer-deps --ignore-scripts --no-audit --no-fund --loglevel error
ln -sf "$(node -p process.execPath)" "$folder/node_modules/.bin/node"
ln -sf "$(realpath "$(command -v npm)")" "$folder/node_modules/.bin/npm"
python3 -m venv "$folder/python"
"$folder/python/bin/pip" install --quiet --no-compile mem0ai==2.2.1
"$folder/python/bin/pip" install --quiet --no-compile --no-deps --upgrade --target "$folder/mem0ai-1" mem0ai==1.0.11
# Little of what mem0ai needs is ever imported, so only that is compiled ahead.
env -i MEM0_TELEMETRY=false HOME="$folder" PYTHONPATH="$here/loopback" "$folder/python/bin/python" -c 'import mem0'
wanted >"$folder/installed"

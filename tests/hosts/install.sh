#!/usr/bin/env bash
# Installs the hosts in package.json, about 1.2 GB, where harness.py looks for them. It needs npm and Node.js 20.
set -euo pipefail
wanted=$(dirname "$0")/package.json
folder=${KEEPFS_TEST_HOSTS:-${XDG_CACHE_HOME:-$HOME/.cache}/keepfs-ci-hosts}

if cmp -s "$wanted" "$folder/installed.json"; then exit 0; fi
mkdir -p "$folder"
cp "$wanted" "$folder/package.json"
npm install --prefix "$folder" --engine-strict --no-audit --no-fund --loglevel error
ln -sf "$(node -p process.execPath)" "$folder/node_modules/.bin/node" # the hosts get no PATH of ours
cp "$wanted" "$folder/installed.json"

#!/bin/sh
# Packs the programs in the directory $1 into dist/: a release archive, and a tarball for npm.
set -eu
cd "$(dirname "$0")/.."
built=${1:?usage: deploy/package.sh DIRECTORY_OF_THE_PROGRAMS}
version=$("$built/dynobox" --version | awk '{ print $NF }')
name=dynocap-$version-$(rustc -vV | sed -n 's/^host: //p')
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -rf dist
mkdir dist

tree=$stage/$name
mkdir -p "$tree/bin" "$tree/share/systemd/user" "$tree/share/launchd" "$tree/share/doc/dynocap"
cp "$built/dynocap" "$built/dynocapd" "$built/dynobox" "$tree/bin"
"$built/dynocap" manual "$tree/share"
cp deploy/dynocapd.service "$tree/share/systemd/user"
cp deploy/dynocapd.plist "$tree/share/launchd"
cp -R README.md CHANGELOG.md LICENSE docs "$tree/share/doc/dynocap"
tar -czf "dist/$name.tar.gz" -C "$stage" "$name"

package=$stage/npm
mkdir "$package"
cp -R "$tree/bin" README.md LICENSE "$package"
"$built/dynobox" types > "$package/sdk.d.ts"
cat > "$package/package.json" <<JSON
{
  "name": "dynobox",
  "version": "$version",
  "description": "Tests for coding agents and their skills, each run in a microVM",
  "license": "Apache-2.0",
  "os": ["$(node -p process.platform)"],
  "cpu": ["$(node -p process.arch)"],
  "bin": {"dynobox": "bin/dynobox", "dynocap": "bin/dynocap", "dynocapd": "bin/dynocapd"},
  "types": "sdk.d.ts"
}
JSON
npm pack --silent --pack-destination dist "$package" > /dev/null
ls dist/*

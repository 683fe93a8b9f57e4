#!/bin/sh
# Builds the release into dist/: an archive with a static binary for each target,
# a .deb and an .rpm for each Linux target, and their checksums.
#
#   VERSION  default: the last tag, plus the commit if it is a later one
#   TARGETS  default: linux and darwin, on amd64 and arm64
set -eu
cd "$(dirname "$0")/.."
umask 022

nfpm=github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
: "${TARGETS:=linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}"

# The commit's time comes first, so that a later commit makes a newer package.
git_version() {
	git describe --tags --match 'v*' --exact-match 2>/dev/null && return
	commit=$(TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=%cd.%h) || {
		echo "dist.sh: outside a git checkout, set VERSION" >&2
		return 1
	}
	echo "$(git describe --tags --match 'v*' --abbrev=0 2>/dev/null || echo 0.0.0)+$commit"
}
VERSION=${VERSION:-$(git_version)}
VERSION=${VERSION#v}
# dpkg and rpm sort 1.0.0~rc1 before 1.0.0.
PACKAGE_VERSION=$(echo "$VERSION" | tr - '~')

export CGO_ENABLED=0 PACKAGE_VERSION
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf dist
mkdir dist "$work/completions"

for shell in bash fish zsh; do
	go run -trimpath ./cmd/edge completion $shell >"$work/completions/edge.$shell"
done

for target in $TARGETS; do
	os=${target%/*} arch=${target#*/}
	name=edge_${VERSION}_${os}_$arch
	echo "building $name"
	mkdir "$work/$name"
	GOOS=$os GOARCH=$arch go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o "$work/$name/edge" ./cmd/edge
	cp -R "$work/completions" README.md docs "$work/$name/"
	tar -czf "dist/$name.tar.gz" -C "$work" "$name"
	if [ "$os" = linux ]; then
		for format in deb rpm; do
			ARCH=$arch STAGE=$work/$name go run $nfpm package --config packaging/nfpm.yaml --packager $format --target dist/
		done
	fi
done

cd dist
if command -v sha256sum >/dev/null; then sha256sum edge*; else shasum -a 256 edge*; fi >SHA256SUMS

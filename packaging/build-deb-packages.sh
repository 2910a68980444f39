#!/usr/bin/env bash
# Builds the deb packages into build/packages/. See docs/install.md.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."
# shellcheck source-path=SCRIPTDIR source=staging.sh
source packaging/staging.sh

print_usage() {
    cat <<'END'
Usage: packaging/build-deb-packages.sh
Build the deb packages into build/packages/, and print their paths. Needs no root.
BUILD sets the build directory (default: build), and JOBS the number of parallel compile jobs.
END
}

check_dependencies() {
    local unmet install_command
    install_command="sudo apt-get build-dep $(printf %q "$PWD/packaging")"
    command -v dpkg-checkbuilddeps >/dev/null ||
        die "missing build dependency: dpkg-dev; to install it and the others, run: $install_command"
    unmet=$(LC_ALL=C dpkg-checkbuilddeps packaging/debian/control 2>&1) ||
        die "missing build dependencies: ${unmet##*dependencies: }; run: $install_command"
}

print_changelog() {
    cat <<END
pinbell ($version-1) stable; urgency=medium

  * Package pinbell $version.

 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(date -u -R -d "@$timestamp_s")
END
}

build_packages() (
    cd "$temporary_directory/pinbell-$version"
    cp -R packaging/debian debian
    print_changelog >debian/changelog
    DEB_BUILD_OPTIONS="noautodbgsym ${DEB_BUILD_OPTIONS-}" \
        dpkg-buildpackage --build=binary --no-sign --jobs-try="${JOBS:-auto}"
)

case ${1-} in
    '') ;;
    -h | --help) print_usage && exit ;;
    *) print_usage >&2 && exit 2 ;;
esac
check_dependencies
check_toolchain
prepare_output
stage_archive
build_packages >&2
for package in "$temporary_directory"/*.deb; do
    move_to_output "$package" "$(basename "$package" .deb).$(packaging/platform deb).deb"
done

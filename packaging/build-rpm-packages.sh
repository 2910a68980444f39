#!/usr/bin/env bash
# Builds the rpm packages into build/packages/. See docs/install.md.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."
# shellcheck source-path=SCRIPTDIR source=staging.sh
source packaging/staging.sh

readonly spec=packaging/rpm/pinbell.spec

print_usage() {
    cat <<'END'
Usage: packaging/build-rpm-packages.sh [--nodeps]
Build the rpm packages into build/packages/, and print their paths. Needs no root.
BUILD sets the build directory (default: build), and JOBS the number of parallel compile jobs.

  --nodeps  do not check the build dependencies, for a host where rpm did not install them
END
}

check_dependencies() {
    local name names missing=()
    mapfile -t names < <(packaging/list-build-dependencies rpm)
    for name in "${names[@]}"; do
        rpm --quiet -q --whatprovides "$name" 2>/dev/null || missing+=("$name")
    done
    ((${#missing[@]} == 0)) || die "missing build dependencies; run: sudo dnf install ${missing[*]}"
}

build_packages() {
    rpmbuild -bb "${options[@]}" --define "_topdir $temporary_directory" \
        --define "_sourcedir $temporary_directory" --define "_rpmdir $temporary_directory/RPMS" \
        --define "dist .$(packaging/platform rpm)" --define "pinbell_version $version" \
        --define "pinbell_date $(LC_ALL=C date -u -d "@$timestamp_s" '+%a %b %d %Y')" \
        ${JOBS:+--define "_smp_mflags -j$JOBS"} $spec
}

options=()
case $* in
    '') ;;
    --nodeps) options=(--nodeps) ;;
    -h | --help) print_usage && exit ;;
    *) print_usage >&2 && exit 2 ;;
esac
command -v rpmbuild >/dev/null || die "missing build dependency: rpm-build (on Debian, rpm)"
((${#options[@]})) || check_dependencies
check_toolchain
prepare_output
stage_archive
build_packages >&2
for package in "$temporary_directory"/RPMS/*/*.rpm; do
    move_to_output "$package" "${package##*/}"
done

# shellcheck shell=bash disable=SC2034 # the two build scripts use these variables
# Packages are built from a new archive in a temporary directory, so the sources are not modified
# and their path may hold any character.

log_message() { echo "${0##*/}: $*" >&2; }
die() { log_message "$@" && exit 1; }

check_toolchain() {
    [[ ${CXX-} ]] || scripts/toolchain g++ >/dev/null
    scripts/toolchain cmake >/dev/null
}

# Sets version, temporary_directory, archive and timestamp_s.
stage_archive() {
    umask 022
    version=$(<VERSION)
    temporary_directory=$(mktemp -d -t pinbell-packages.XXXXXX)
    trap 'rm -rf "$temporary_directory"' EXIT
    [[ $temporary_directory != *[![:alnum:]/._-]* ]] ||
        die "cannot build in $temporary_directory; set TMPDIR to a path with no space or punctuation"
    archive=$(packaging/make-archive "$temporary_directory")
    tar -xf "$archive" -C "$temporary_directory"
    timestamp_s=$(stat -c %Y "$temporary_directory/pinbell-$version/MANIFEST")
}

# Sets output_directory. Runs before the build, so that an unwritable directory fails early.
prepare_output() {
    output_directory=${BUILD:-build}/packages
    mkdir -p "$output_directory"
    [[ -w $output_directory ]] ||
        die "cannot write to $output_directory; set BUILD to another directory"
    output_directory=$(realpath "$output_directory")
}

# move_to_output FILE NAME
move_to_output() {
    mv -f "$1" "$output_directory/$2"
    echo "$output_directory/$2"
}

# shellcheck shell=bash disable=SC2154 # kernels.sh defines the cache
# Reads another suite or architecture of Debian from the host's own mirror. The package lists are
# in the cache, so the state of the host's apt and dpkg is not modified.

# Empty while apt uses the host's own lists.
apt_options=()

is_debian() {
    grep -qx ID=debian /etc/os-release
}

get_host_suite() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

get_host_mirror() {
    # shellcheck disable=SC2016 # apt fills this in
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p
}

write_apt_settings() {
    cat <<END
Dir::State "$1"; Dir::State::status "$1/status"; Dir::Cache "$1";
Dir::Etc::sourcelist "$1/sources.list"; Dir::Etc::sourceparts "-";
Dir::Etc::preferences "-"; Dir::Etc::preferencesparts "$1/partial";
#clear APT::Architectures;
APT::Architecture "$2"; APT::Architectures { "$2"; }; APT::Default-Release "$3";
Acquire::Languages "none";
// The host's hooks would act on the host.
#clear APT::Update;
END
}

update_package_lists() (
    local directory=$1 architecture=$2 mirror suite log
    local keys=/usr/share/keyrings/debian-archive-keyring.gpg
    mirror=$(get_host_mirror)
    [[ $mirror ]] || die "apt has no Debian mirror configured; run \`apt-get update\`"
    mkdir -p "$directory"/{partial,{lists,archives}/partial}
    touch "$directory/status"
    for suite in "${@:3}"; do
        echo "deb [signed-by=$keys target=Packages] $mirror $suite main"
    done >"$directory/sources.list"
    write_apt_settings "$directory" "$architecture" "$3" >"$directory/apt.conf"
    log=$(apt-get -c "$directory/apt.conf" --error-on=any update 2>&1) ||
        die "cannot read Debian's $3 for $architecture from $mirror:"$'\n'"$log"
)

# use_archive ARCHITECTURE SUITE [UNDERLYING_SUITE]...
# Points the apt_* functions there until the calling subshell ends. The lists go in the working
# directory, and release_archive removes them.
use_archive() {
    is_debian || die "other suites and architectures can be fetched only on Debian"
    update_package_lists "$PWD/apt" "$@" || exit
    apt_options=(-c "$PWD/apt/apt.conf")
}

release_archive() {
    rm -rf apt
    apt_options=()
}

apt_list_dependencies() {
    LC_ALL=C apt-cache "${apt_options[@]}" depends --important "$@" 2>/dev/null |
        awk '$1 ~ /Depends:$/ { print $2 }'
}

apt_download() {
    local log
    log=$(apt-get "${apt_options[@]}" download "$@" 2>&1) ||
        die "cannot download $*; try \`apt-get update\`:"$'\n'"$log"
}

# unpack_with_dependencies DIRECTORY PACKAGE...
# Needs use_archive, whose dpkg status is empty, so every dependency is downloaded. No maintainer
# script is run.
unpack_with_dependencies() {
    local root=$1 log package link
    log=$(apt-get "${apt_options[@]}" -y --download-only --no-install-recommends install "${@:2}" 2>&1) ||
        die "cannot download ${*:2}:"$'\n'"$log"
    mkdir -p "$root"/usr/{bin,sbin,lib,lib64}
    ln -s usr/{bin,sbin,lib,lib64} "$root"
    for package in apt/archives/*.deb; do
        dpkg --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
    done
    # On the host, an absolute symlink would resolve outside the root.
    while read -r link; do
        ln -sfnr "$root$(readlink "$link")" "$link"
    done < <(find "$root/usr/lib" "$root/usr/bin" -type l -lname '/*')
}

# patch_elf_loader ROOT DIRECTORY...
# Makes the programs in the directories use ROOT's C library, which may be newer than the host's.
patch_elf_loader() {
    local root=$1 program loader libraries
    libraries=$root/usr/lib/$(uname -m)-linux-gnu
    while read -r program; do
        loader=$(patchelf --print-interpreter "$program" 2>/dev/null) || continue
        patchelf --set-interpreter "$libraries/${loader##*/}" --force-rpath --set-rpath "$libraries" \
            "$program"
    done < <(find "${@:2}" -type f -perm -u+x)
}

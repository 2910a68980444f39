# packaging/build-rpm-packages.sh defines pinbell_version and pinbell_date.

%global debug_package %{nil}
%global _build_id_links none
# The project chooses what to optimise at link time.
%global _lto_cflags %{nil}
%global __provides_exclude_from ^%{_libdir}/pinbell/
%global __requires_exclude ^libpinbell-preload
# The scriptlets call systemctl themselves, so that they are the same wherever this is built.
%global units %{_prefix}/lib/systemd/system
%global rules %{_prefix}/lib/udev/rules.d
%global helpers %{_prefix}/libexec/pinbell

Name:           pinbell
Version:        %{pinbell_version}
Release:        1%{?dist}
Summary:        RDMA verbs device made of memory
License:        MIT
Group:          System Environment/Libraries
Packager:       pinbell <pinbell@example.org>
Source0:        pinbell-%{version}.tar.gz

# GCC 16 and CMake 4.4 need not be rpms: scripts/toolchain finds them.
# packaging/list-build-dependencies and scripts/provision read this list; keep one package per line.
BuildRequires:  CUnit-devel
BuildRequires:  cli11-devel
BuildRequires:  gcc-c++
BuildRequires:  isa-l-devel
BuildRequires:  json-devel
BuildRequires:  kmod-devel
BuildRequires:  libnl3-devel
BuildRequires:  libsodium-devel
BuildRequires:  make
BuildRequires:  pkgconf-pkg-config
BuildRequires:  protozero-devel
BuildRequires:  rdma-core-devel

# The preload loads this library with dlopen, so rpm cannot detect it.
Requires:       librdmacm.so.1()(64bit)
Recommends:     pinbell-kmod

%description
With pinbell, unmodified verbs programs talk to each other on one host at the
speed of memory, with no adapter. This package holds the libraries, the command
and the validation tools.

%package devel
Summary:        Development files for pinbell
Group:          Development/Libraries
Requires:       pinbell%{?_isa} = %{version}-%{release}
Requires:       rdma-core-devel

%description devel
The headers, build system files, manual pages and examples for programs that
use pinbell's own calls.

%package kmod
Summary:        Kernel module for pinbell, built by DKMS
License:        MIT OR GPL-2.0-only
Group:          System Environment/Kernel
BuildArch:      noarch
Requires:       dkms
Requires:       gcc
Requires:       kernel-devel-uname-r
Requires:       kmod
Requires:       make
Requires(pre):  shadow-utils
Requires(preun): dkms
Requires(posttrans): dkms

%description kmod
This package belongs on the host. It holds the sources of the optional module,
which lets peers map each other's ordinary memory, and the service that loads
it. It needs the kernel's headers.

%prep
%setup -q

%build
%set_build_flags
export LDFLAGS="$LDFLAGS -Wl,--hash-style=both"
"$(scripts/toolchain cmake)" -S . -B build -DCMAKE_BUILD_TYPE=None -DCMAKE_INSTALL_PREFIX=%{_prefix} \
    -DCMAKE_INSTALL_LIBDIR=%{_lib} -DPINBELL_TESTS=OFF -DPINBELL_SANITY=ON
make -C build %{?_smp_mflags}

%install
DESTDIR=%{buildroot} "$(scripts/toolchain cmake)" --install build --strip
# rpm reads the dependencies of executable files only.
find %{buildroot}%{_libdir} -type f -name '*.so*' -exec chmod 755 {} +
packaging/host/install %{buildroot}
install -D -m 644 packaging/host/pinbell.service %{buildroot}%{units}/pinbell.service
install -D -m 644 packaging/host/pinbell.rules %{buildroot}%{rules}/60-pinbell.rules
mv %{buildroot}%{_datadir}/doc/pinbell/examples .

%post -p /sbin/ldconfig

%postun -p /sbin/ldconfig

%pre kmod
getent group pinbell >/dev/null || groupadd --system pinbell

%post kmod
if [ "$1" -eq 1 ] && command -v systemctl >/dev/null; then
    systemctl --no-reload preset pinbell.service || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    udevadm control --reload || :
fi

%preun kmod
if [ "$1" -eq 0 ] && command -v systemctl >/dev/null; then
    systemctl --no-reload disable pinbell.service || :
    if [ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot; then
        systemctl stop pinbell.service || :
        %{helpers}/unload-module || :
        systemctl reset-failed pinbell.service 2>/dev/null || :
    fi
fi
if [ -n "$(dkms status -m pinbell -v %{version})" ]; then
    dkms remove -m pinbell -v %{version} --all || :
fi

%postun kmod
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%posttrans kmod
# In posttrans, because an upgrade removes the old package's module after the new package is
# installed, and the two may have the same version.
%{helpers}/build-module %{version}

%files
%license LICENSE
%doc README.md CHANGELOG.md docs
%{_bindir}/pinbell*
%{_libdir}/libpinbell*.so.*
%{_libdir}/pinbell/
%{_datadir}/bash-completion/
%{_mandir}/man1/pinbell*

%files devel
%doc examples
%{_includedir}/pinbell/
%{_libdir}/libpinbell*.so
%{_libdir}/cmake/
%{_libdir}/pkgconfig/pinbell*.pc
%{_mandir}/man3/*pinbell*

%files kmod
%license LICENSE
%config(noreplace) %{_sysconfdir}/security/limits.d/pinbell.conf
%{_usrsrc}/pinbell-%{version}/
%{helpers}/
%{units}/pinbell.service
%{rules}/60-pinbell.rules

%changelog
* %{pinbell_date} pinbell <pinbell@example.org> - %{pinbell_version}-%{release}
- Package pinbell %{pinbell_version}.

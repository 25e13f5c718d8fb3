# The launcher's template has no interpreter yet, and the code is compiled by the node's Python.
%global __brp_mangle_shebangs %{nil}
%global __brp_python_bytecompile %{nil}
# On Debian rpm's own script for this fails, so the man pages are compressed below.
%global __brp_compress %{nil}

Name: ocishim
Version: %{ocishim_version}
Release: 1
Summary: Keeps container execs off isolated CPUs
License: Apache-2.0
Source0: ocishim-%{version}.tar.gz
BuildArch: noarch
BuildRequires: python3
Requires: python3 >= 3.9
Requires: findutils
AutoReqProv: no

%description
Real-time containers spin on isolated CPUs, where an exec or a probe hangs or
disturbs them. ocishim stands in for runc or crun, and places each exec on a
CPU where it is safe. It also names whatever else runs on those CPUs.

%prep
%setup -q

%install
sh packaging/stage.sh %{buildroot} /usr/share/zsh/site-functions
gzip -9n %{buildroot}/usr/share/man/man8/*
install -Dm644 -t %{buildroot}/usr/lib/systemd/system packaging/ocishim-watch.service

%post
# A launcher that can't be refreshed keeps working with its own copy of the code.
/usr/bin/ocishim install --refresh || :
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload && systemctl try-restart ocishim-watch.service || :
fi

%preun
# Launchers stay, because running containers call them. Each has its own copy of the code.
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
	systemctl disable --now ocishim-watch.service || :
fi
find /usr/share/ocishim -name __pycache__ -prune -exec rm -r {} +

%files
%license LICENSE
%doc README.md CHANGELOG.md docs
/usr/bin/ocishim
/usr/lib/systemd/system/ocishim-watch.service
/usr/share/bash-completion/completions/ocishim
/usr/share/man/man8/ocishim*
/usr/share/ocishim
/usr/share/zsh/site-functions/_ocishim

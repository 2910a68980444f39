# SPDX-License-Identifier: GPL-2.0 OR MIT
KDIR ?= /lib/modules/$(shell uname -r)/build

modules modules_install clean:
	@test -e $(KDIR)/Makefile || { \
		echo "No kernel headers in $(KDIR): install linux-headers-RELEASE" \
		     "(Debian, Ubuntu) or kernel-devel (Fedora, RHEL), or set KDIR." >&2; \
		exit 1; }
	$(MAKE) -C $(KDIR) M=$(CURDIR) $@

.PHONY: modules modules_install clean

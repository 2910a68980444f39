# Drives CMake and Kbuild. The programs are built in $(BUILD)/bin and run from there.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PREFIX ?= /usr/local

MAKEFLAGS += --no-print-directory

# The CMake that configured $(BUILD). Under sudo, scripts/toolchain may not find it again.
configured_cmake = "$$(sed -n 's/^CMAKE_COMMAND:INTERNAL=//p' "$(BUILD)/CMakeCache.txt")"

.PHONY: all programs configure module install dist test bench lint clean

# Everything in userspace, with the tests.
all: configure
	@$(configured_cmake) --build $(BUILD) --parallel $(JOBS)

# The libraries and programs alone, which need no test framework.
programs: override CMAKE_FLAGS += -DPINBELL_TESTS=OFF
programs: all

configure:
	@cmake=$$(scripts/toolchain cmake) && \
		"$$cmake" -S . -B $(BUILD) --log-level=WARNING -DPINBELL_TESTS=ON $(CMAKE_FLAGS)

# kernel/pinbell.ko, for the running kernel or the one whose headers are in KDIR.
module:
	$(MAKE) -C kernel

# Userspace, as it is configured; the module comes in the packages. The two paths reach the shell
# as variables, so that any character may be in them.
install: export prefix = $(value PREFIX)
install: export destination = $(value DESTDIR)
install:
	@case $$prefix in /*) ;; *) echo "PREFIX must begin with /, and is '$$prefix'" >&2; exit 2;; esac
	@test -e "$(BUILD)/cmake_install.cmake" || $(MAKE) programs
	@$(configured_cmake) --build "$(BUILD)" --parallel $(JOBS)
	@DESTDIR="$$destination" $(configured_cmake) --install "$(BUILD)" --prefix "$$prefix"

# $(BUILD)/pinbell-VERSION.tar.gz, and its checksum.
dist:
	@packaging/make-archive "$(BUILD)"

test:
	scripts/test

# See docs/performance.md.
bench:
	scripts/install-deps test
	$(MAKE) all
	BUILD="$(BUILD)" tests/bench/run.py $(PARTS)

lint:
	scripts/lint

clean:
	rm -rf $(BUILD)

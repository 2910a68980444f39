#include "stress/warning_capture.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

namespace sanity {

WarningCapture::WarningCapture()
    : file_(CHECK_OK(memfd_create("warnings", MFD_CLOEXEC))),
      saved_stderr_(CHECK_OK(dup(STDERR_FILENO))) {
    CHECK_OK(setenv("PINBELL_LOG", "warn", 1));
    CHECK_OK(dup2(file_, STDERR_FILENO));
}

WarningCapture::~WarningCapture() {
    dup2(saved_stderr_, STDERR_FILENO);
    close(saved_stderr_);
    close(file_);
}

std::string WarningCapture::read_text() const {
    std::string text(CHECK_OK(lseek(file_, 0, SEEK_CUR)), '\0');
    CHECK_OK(pread(file_, text.data(), text.size(), 0));
    return text;
}

bool WarningCapture::contains(const char* substring) const {
    return read_text().find(substring) != std::string::npos;
}

void WarningCapture::expect_warning(const char* substring, SourceLocation where) const {
    if (!harness::wait_until([&] { return contains(substring); }))
        harness::fail_test(where, "no warning contains \"%s\":\n%s", substring,
                           read_text().c_str());
}

}  // namespace sanity

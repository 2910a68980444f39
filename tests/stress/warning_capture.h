// Captures the library's log output.
#pragma once

#include <string>

#include "verbs/fixture/span.h"

namespace sanity {

// Sets PINBELL_LOG=warn and redirects stderr. Construct it before opening the device.
class WarningCapture {
public:
    WarningCapture();
    ~WarningCapture();
    WarningCapture(const WarningCapture&) = delete;
    WarningCapture& operator=(const WarningCapture&) = delete;

    [[nodiscard]] bool contains(const char* substring) const;
    // Fails the test unless `substring` is logged before the timeout.
    void expect_warning(const char* substring, SourceLocation where = SourceLocation()) const;

private:
    [[nodiscard]] std::string read_text() const;

    int file_;
    int saved_stderr_;
};

}  // namespace sanity

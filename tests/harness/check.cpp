#include "harness/check.h"

#include <sched.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <ctime>

#include "harness/supervisor.h"

namespace harness {
namespace {

thread_local const ScopedTrace* innermost_trace = nullptr;

struct NumberText {
    char text[48];
};

NumberText format_number(detail::Number value) {
    NumberText result{};
    if (value.negative || value.bits < 4096) {
        std::snprintf(result.text, sizeof result.text, "%" PRId64,
                      static_cast<std::int64_t>(value.bits));
    } else {
        std::snprintf(result.text, sizeof result.text, "%" PRIu64 " (%#" PRIx64 ")", value.bits,
                      value.bits);
    }
    return result;
}

bool is_relation_true(detail::Number left, detail::Relation relation, detail::Number right) {
    const bool same_sign = left.negative == right.negative;
    const bool equal = same_sign && left.bits == right.bits;
    const bool less = same_sign ? left.bits < right.bits : left.negative;
    switch (relation) {
        case detail::Relation::equal:
            return equal;
        case detail::Relation::unequal:
            return !equal;
        case detail::Relation::less:
            return less;
        case detail::Relation::at_most:
            return less || equal;
    }
    return false;
}

}  // namespace

void fail_test(SourceLocation location, const char* format, ...) {
    TestResult result{TestStatus::failed, location.file_name(), static_cast<int>(location.line())};
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    for (const ScopedTrace* trace = innermost_trace; trace != nullptr; trace = trace->get_outer()) {
        result.append_line(trace->get_text());
    }
    end_test(result);
}

void skip_test(const char* reason) {
    TestResult result{TestStatus::skipped};
    result.append_line(reason);
    end_test(result);
}

ScopedTrace::ScopedTrace(const char* format, ...) : outer_(innermost_trace) {
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(text_, sizeof text_, format, arguments);
    va_end(arguments);
    innermost_trace = this;
}

ScopedTrace::~ScopedTrace() {
    innermost_trace = outer_;
}

void sleep_ms(int duration_ms) {
    timespec remaining{duration_ms / 1000, duration_ms % 1000 * 1'000'000L};
    while (nanosleep(&remaining, &remaining) != 0 && errno == EINTR) {
    }
}

Deadline::Deadline(int timeout_ms) : timeout_ms_(timeout_ms) {}

bool Deadline::back_off() {
    constexpr unsigned spin_limit = 200;
    constexpr unsigned yield_limit = spin_limit + 20;
    if (++poll_count_ < spin_limit) return true;
    if (poll_count_ == spin_limit) end_ms_ = get_monotonic_ms() + timeout_ms_;
    if (poll_count_ < yield_limit) {
        sched_yield();
    } else {
        usleep(20);
    }
    return get_monotonic_ms() < end_ms_;
}

namespace detail {

void check_relation(Number left, Relation relation, Number right, const char* text,
                    SourceLocation location) {
    if (is_relation_true(left, relation, right)) return;
    fail_test(location, "%s: left operand is %s, right operand is %s", text,
              format_number(left).text, format_number(right).text);
}

void fail_with_errno(const char* text, SourceLocation location) {
    fail_test(location, "%s: %s", text, std::strerror(errno));
}

void check_errno(bool failed, int expected, const char* text, SourceLocation location) {
    const int actual = errno;
    if (failed && actual == expected) return;
    fail_test(location, "%s: expected \"%s\", got \"%s\"", text, std::strerror(expected),
              failed ? std::strerror(actual) : "success");
}

}  // namespace detail
}  // namespace harness

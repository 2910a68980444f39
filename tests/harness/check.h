// Assertions for any thread or descendant process of a test. The first failure ends the test.
#pragma once

#include <cerrno>
#include <cstdint>
#include <source_location>
#include <type_traits>

namespace harness {

// A std::source_location whose default value is the call site.
struct SourceLocation : std::source_location {
    explicit SourceLocation(std::source_location call_site = std::source_location::current())
        : std::source_location(call_site) {}
};

[[noreturn, gnu::format(printf, 2, 3)]] void fail_test(SourceLocation location, const char* format,
                                                       ...);
[[noreturn]] void skip_test(const char* reason);

// While it is in scope, failures in this thread also print its text, such as a loop variable.
class ScopedTrace {
public:
    [[gnu::format(printf, 2, 3)]] explicit ScopedTrace(const char* format, ...);
    ~ScopedTrace();
    ScopedTrace(const ScopedTrace&) = delete;
    ScopedTrace& operator=(const ScopedTrace&) = delete;

    [[nodiscard]] const char* get_text() const { return text_; }
    [[nodiscard]] const ScopedTrace* get_outer() const { return outer_; }

private:
    char text_[120] = {};
    const ScopedTrace* outer_;
};

// The timeout for events that should be immediate. It allows for a loaded, emulated machine.
inline constexpr int default_timeout_ms = 20'000;

void sleep_ms(int duration_ms);

class Deadline {
public:
    explicit Deadline(int timeout_ms = default_timeout_ms);
    // Call between polls: spins, then yields, then sleeps. Returns false after the timeout.
    [[nodiscard]] bool back_off();

private:
    int timeout_ms_;
    std::int64_t end_ms_ = 0;
    unsigned poll_count_ = 0;
};

template <class Condition>
bool wait_until(Condition condition, int timeout_ms = default_timeout_ms) {
    Deadline deadline(timeout_ms);
    while (!condition()) {
        if (!deadline.back_off()) return false;
    }
    return true;
}

namespace detail {

// Any integer, enumerator or pointer, compared by value whatever its signedness.
struct Number {
    bool negative;
    std::uint64_t bits;
};

template <class T>
Number to_number(T value) {
    if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
        return {false, reinterpret_cast<std::uintptr_t>(value)};
    } else if constexpr (std::is_signed_v<T>) {
        return {value < 0, static_cast<std::uint64_t>(value)};
    } else {
        return {false, static_cast<std::uint64_t>(value)};
    }
}

enum class Relation { equal, unequal, less, at_most };

void check_relation(Number left, Relation relation, Number right, const char* text,
                    SourceLocation location = SourceLocation());
void check_errno(bool failed, int expected, const char* text, SourceLocation location);
[[noreturn]] void fail_with_errno(const char* text, SourceLocation location);

inline void check(bool is_true, const char* text, SourceLocation location = SourceLocation()) {
    if (!is_true) fail_test(location, "%s", text);
}

template <class T>
bool is_failure(T result) {
    if constexpr (std::is_pointer_v<T>) {
        return result == nullptr || reinterpret_cast<std::intptr_t>(result) == -1;  // MAP_FAILED
    } else {
        return result < 0;
    }
}

template <class T>
T check_ok(T result, const char* text, SourceLocation location = SourceLocation()) {
    if (is_failure(result)) fail_with_errno(text, location);
    return result;
}

template <class T>
void check_fails(T result, int expected, const char* text,
                 SourceLocation location = SourceLocation()) {
    check_errno(is_failure(result), expected, text, location);
}

}  // namespace detail
}  // namespace harness

#define CHECK(...) ::harness::detail::check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__)

#define HARNESS_COMPARE(left, relation, right, text)                         \
    ::harness::detail::check_relation(::harness::detail::to_number(left),    \
                                      ::harness::detail::Relation::relation, \
                                      ::harness::detail::to_number(right), text)
#define CHECK_EQ(left, right) HARNESS_COMPARE(left, equal, right, #left " == " #right)
#define CHECK_NE(left, right) HARNESS_COMPARE(left, unequal, right, #left " != " #right)
#define CHECK_LT(left, right) HARNESS_COMPARE(left, less, right, #left " < " #right)
#define CHECK_LE(left, right) HARNESS_COMPARE(left, at_most, right, #left " <= " #right)

// For calls that fail with a negative number, null or MAP_FAILED, and set errno.
// CHECK_OK yields the call's result.
#define CHECK_OK(call) ::harness::detail::check_ok(call, #call)
#define CHECK_FAILS(call, error) ::harness::detail::check_fails((errno = 0, call), error, #call)

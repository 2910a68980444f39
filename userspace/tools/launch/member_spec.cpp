#include "launch/member_spec.hpp"

#include <unistd.h>

#include <array>
#include <format>
#include <sstream>

#include "os/error.hpp"
#include "os/parse.hpp"

namespace pinbell::launch {
namespace {

/// Wire format: the length in this many decimal digits, followed by NUL-terminated fields.
constexpr size_t length_digits = 7;

[[noreturn]] void throw_malformed_spec() {
    os::throw_formatted(
        "the member spec is malformed; --prefix must forward its standard input unmodified");
}

/// Allocates incrementally, because `length` is not yet validated.
std::string read_exactly(int descriptor, size_t length) {
    std::string bytes;
    for (std::array<char, 4096> buffer; bytes.size() < length;) {
        const size_t chunk_bytes = std::min(buffer.size(), length - bytes.size());
        const ssize_t count = os::check_syscall(::read(descriptor, buffer.data(), chunk_bytes),
                                                "read the member spec");
        if (count == 0)
            os::throw_formatted(
                "end of input before the complete member spec; --prefix must forward its standard "
                "input");
        bytes.append(buffer.data(), count);
    }
    return bytes;
}

}  // namespace

std::string MemberSpec::serialize() const {
    std::string fields = std::format("{} {} {} {:d} {} ", resources.memory_bytes, resources.cores,
                                     first_core, has_prefix, environment.size());
    fields += '\0' + working_directory + '\0';
    for (const auto* arguments : {&environment, &program}) {
        for (const std::string& argument : *arguments) fields += argument + '\0';
    }
    return std::format("{:0{}}", fields.size(), length_digits) + fields;
}

MemberSpec MemberSpec::read(int descriptor) {
    const std::string digits = read_exactly(descriptor, length_digits);
    const auto length = os::parse_unsigned(digits, 0, SIZE_MAX);
    if (!length) throw_malformed_spec();
    const std::string text = read_exactly(descriptor, *length);
    std::istringstream fields(text);
    MemberSpec spec;
    size_t variable_count = 0;
    fields >> spec.resources.memory_bytes >> spec.resources.cores >> spec.first_core >>
        spec.has_prefix >> variable_count;
    std::getline(fields.ignore(2), spec.working_directory, '\0');
    for (std::string argument; std::getline(fields, argument, '\0');)
        (spec.environment.size() < variable_count ? spec.environment : spec.program)
            .push_back(argument);
    // istream parsing is lenient, so the spec is validated by serializing it again.
    if (spec.program.empty() || spec.serialize() != digits + text) throw_malformed_spec();
    return spec;
}

}  // namespace pinbell::launch

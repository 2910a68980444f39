#include "fuzz/target.hpp"

#include <stdexcept>

namespace fuzz {
namespace {

using namespace std::string_view_literals;

constexpr std::pair<std::string_view, std::string_view> stored_files[] = {
#include "stored_files.inc"
};

thread_local int64_t heap_bytes = 0;
thread_local int64_t peak_heap_bytes = 0;

}  // namespace

void Target::test(std::string_view input) const {
    for (const Parser& parser : parsers) {
        if (input.starts_with(parser.selector)) parser.test(input.substr(1));
    }
}

Inputs Target::get_seeds(const Parser& parser) const {
    Inputs seeds = parser.make_seeds();
    for (const std::string& input : get_stored_files(std::string("fuzz/found/") + name)) {
        if (input.starts_with(parser.selector)) seeds.push_back(input.substr(1));
    }
    return seeds;
}

Inputs get_stored_files(std::string_view directory) {
    Inputs contents;
    for (const auto& [path, bytes] : stored_files) {
        if (path.starts_with(directory)) contents.emplace_back(bytes);
    }
    return contents;
}

void expect(bool condition, const char* invariant) {
    if (!condition) throw std::logic_error(std::string("invariant violated: ") + invariant);
}

bool has_control_character(std::string_view text) {
    unsigned char before = 0;
    for (const unsigned char byte : text) {
        if (byte < ' ' || byte == 0x7f || (before == 0xc2 && byte >= 0x80 && byte < 0xa0))
            return true;
        before = byte;
    }
    return false;
}

void record_heap_change(int64_t bytes) {
    heap_bytes += bytes;
    peak_heap_bytes = std::max(peak_heap_bytes, heap_bytes);
}

void run_with_heap_limit(size_t input_bytes, const std::function<void()>& action) {
    // Two input bytes can produce an empty std::string, in a vector that is reallocating.
    constexpr size_t heap_bytes_per_input_byte = 64;
    constexpr size_t slack_bytes = 32 << 10;
    heap_bytes = peak_heap_bytes = 0;
    action();
    expect(static_cast<size_t>(peak_heap_bytes) <=
               slack_bytes + heap_bytes_per_input_byte * input_bytes,
           "peak heap use is linear in the input size");
}

}  // namespace fuzz

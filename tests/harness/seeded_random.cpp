#include "harness/seeded_random.h"

#include <algorithm>
#include <bit>

#include <cstring>

namespace harness {
namespace {

const char* seed_text = "1";
const char* rounds_text = nullptr;
std::uint64_t seed = 0;
std::uint64_t round_count = 0;

}  // namespace

Option make_seed_option() {
    return {"seed", "N", "the seed of randomized tests (default: 1)", &seed_text};
}

Option make_rounds_option() {
    return {"rounds", "N", "how many calls, kills or programs a randomized test runs",
            &rounds_text};
}

const char* apply_random_options() {
    const auto parsed_seed = parse_integer<std::uint64_t>(seed_text);
    if (!parsed_seed) return format_option_error("seed", seed_text, "an unsigned integer");
    seed = *parsed_seed;
    if (rounds_text == nullptr) return nullptr;
    round_count = parse_integer<std::uint64_t>(rounds_text).value_or(0);
    if (round_count == 0) return format_option_error("rounds", rounds_text, "a positive integer");
    return nullptr;
}

std::uint64_t get_round_count(std::uint64_t default_count) {
    return round_count != 0 ? round_count : default_count;
}

SeededRandom::SeededRandom(std::uint64_t stream) : engine_(seed * 0x9e3779b97f4a7c15 + stream) {}

std::uint64_t SeededRandom::draw_size(std::uint64_t max) {
    return 1 + draw_below(std::min(max, std::uint64_t{2} << draw_below(std::bit_width(max))));
}

void SeededRandom::fill_bytes(void* bytes, std::size_t size_bytes) {
    for (std::size_t offset = 0; offset < size_bytes; offset += sizeof(std::uint64_t)) {
        const std::uint64_t word = draw_bits();
        std::memcpy(static_cast<char*>(bytes) + offset, &word,
                    std::min(sizeof word, size_bytes - offset));
    }
}

}  // namespace harness

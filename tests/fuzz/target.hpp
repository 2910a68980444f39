// A fuzz target is a set of parsers, of which an input's first byte selects one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace fuzz {

using Inputs = std::vector<std::string>;

struct Parser {
    char selector;
    const char* name;
    /// Throws if the code under test violates an invariant.
    void (*test)(std::string_view input);
    Inputs (*make_seeds)();
    /// How many mutated inputs the GoogleTest driver runs.
    int quick_runs;
};

struct Target {
    void test(std::string_view input) const;
    /// The parser's seeds and the inputs in found/, without their selector byte.
    Inputs get_seeds(const Parser& parser) const;

    const char* name;
    std::span<const Parser> parsers;
};

extern const Target checkpoints;
extern const Target messages;
extern const Target ids;

/// The contents of the files in `directory`, which is relative to tests/.
Inputs get_stored_files(std::string_view directory);

void expect(bool condition, const char* invariant);
bool has_control_character(std::string_view text);

/// Returns false if `action` throws `Exception`, whose message must have no control character.
template <class Exception, class Action>
bool succeeds(Action&& action) {
    try {
        action();
        return true;
    } catch (const Exception& error) {
        expect(!has_control_character(error.what()), "an error message is one line of plain text");
        return false;
    }
}

/// The driver reports each change of this thread's heap.
void record_heap_change(int64_t bytes);
/// Runs `action`, whose peak heap use must be linear in `input_bytes`. Calls must not nest.
void run_with_heap_limit(size_t input_bytes, const std::function<void()>& action);

template <class Value>
std::string to_bytes(const Value& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Consumes values from the front of an input. Reads past its end return zeros.
class InputReader {
public:
    explicit InputReader(std::string_view input) : remaining_(input) {}

    bool empty() const { return remaining_.empty(); }
    std::string_view get_remaining() const { return remaining_; }

    template <class Value>
    Value read_value() {
        Value value{};
        consume(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
        return value;
    }

    /// Reads a length-prefixed chunk, as written by encode_chunk().
    std::string_view read_chunk() { return consume(read_value<uint16_t>()); }

private:
    std::string_view consume(size_t length) {
        const std::string_view front = remaining_.substr(0, length);
        remaining_.remove_prefix(front.size());
        return front;
    }

    std::string_view remaining_;
};

inline std::string encode_chunk(const std::string& bytes) {
    return to_bytes(static_cast<uint16_t>(bytes.size())) + bytes;
}

}  // namespace fuzz

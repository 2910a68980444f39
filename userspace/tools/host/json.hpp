// JSON output for strings that may contain arbitrary bytes.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

namespace pinbell::host {

using Json = nlohmann::ordered_json;

inline constexpr int no_indent = -1;

template <class Value>
Json to_json_or_null(const std::optional<Value>& value) {
    return value ? Json(*value) : Json();
}

// Emits only ASCII, so no terminal control sequence gets through. Invalid UTF-8 becomes U+FFFD.
inline std::string serialize_json(const Json& json, int indent) {
    return json.dump(indent, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace pinbell::host

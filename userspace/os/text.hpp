// Validation and escaping of text that comes from users, files or peers.
#pragma once

#include <string>
#include <string_view>

namespace pinbell::os {

/// Removes leading and trailing whitespace.
std::string_view trim(std::string_view text);

/// Encloses `text` in single quotes, and writes each C0 or C1 control character as \xNN.
std::string quote(std::string_view text);

/// Writes the backslash and each byte that is not printable ASCII as \xNN.
std::string escape_to_ascii(std::string_view text);

/// Rejects overlong encodings, surrogates and code points above U+10FFFF, as RFC 3629 requires.
bool is_valid_utf8(std::string_view text);

}  // namespace pinbell::os

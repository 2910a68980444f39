// Access to other devices. libibverbs is loaded on first use, because a link-time dependency would
// take precedence over the copy that a preloaded application bundles.
#pragma once

#include <string>

#include "verbs/entry_points.hpp"

namespace pinbell::api {

/// Returns null, with errno set, if opening fails. Throws ENOENT if no device has that name.
ibv_context* open_libibverbs_device(const std::string& name);

/// Only the functions that this layer calls are non-null.
const pinbell_verbs_table& get_libibverbs_calls();

}  // namespace pinbell::api

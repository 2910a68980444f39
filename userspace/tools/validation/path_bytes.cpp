#include "path_bytes.hpp"

#include <algorithm>

namespace pinbell::validation {

std::optional<PathBytes> PathBytes::query(const QueuePair& qp) {
    pinbell_counters counters = {.size = sizeof counters};
    const auto [device, number] = qp.get();
    const int result = pinbell_query_qp_counters(device, number, &counters);
    if (result == -EOPNOTSUPP) return std::nullopt;
    if (result != 0) throw Error(-result);
    return PathBytes{{counters.mapped_bytes, counters.copied_bytes, counters.assisted_bytes,
                      counters.queued_bytes},
                     counters.module_bytes};
}

void PathBytes::add_difference(const PathBytes& before, const PathBytes& after) {
    for (size_t i = 0; i < by_path.size(); ++i) by_path[i] += after.by_path[i] - before.by_path[i];
    module_bytes += after.module_bytes - before.module_bytes;
}

const char* PathBytes::get_dominant_path() const {
    return names[std::max_element(by_path.begin(), by_path.end()) - by_path.begin()];
}

uint64_t PathBytes::get_non_module_bytes() const {
    const auto [mapped, copied, assisted, queued] = by_path;
    return mapped + copied + assisted - module_bytes;
}

}  // namespace pinbell::validation

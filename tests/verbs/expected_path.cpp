#include "verbs/expected_path.h"

#include <algorithm>
#include <cinttypes>
#include <cstdint>
#include <span>
#include <string_view>

#include "verbs/fixture/paths.h"

namespace sanity {
namespace {

struct PathCounter {
    const char* name;
    std::uint64_t pinbell_counters::* byte_count;
};

constexpr PathCounter path_counters[] = {{"mapped", &pinbell_counters::mapped_bytes},
                                         {"copied", &pinbell_counters::copied_bytes},
                                         {"assisted", &pinbell_counters::assisted_bytes},
                                         {"queued", &pinbell_counters::queued_bytes}};
// The queued path carries only messages that consume a receive.
constexpr auto one_sided_paths = std::span(path_counters).first<3>();

const char* expected_path = nullptr;

// Runs `request`, and expects it to add `length_bytes` to the expected path and 0 to the others.
void post_and_expect_path(const Qp& qp, const WorkRequest& request, std::size_t length_bytes) {
    const pinbell_counters before = query_counters(qp);
    qp.post_and_wait(request);
    const pinbell_counters after = query_counters(qp);
    for (const auto& [name, byte_count] : path_counters) {
        const std::uint64_t actual_bytes = after.*byte_count - before.*byte_count;
        const std::uint64_t expected_bytes =
            std::string_view(name) == expected_path ? length_bytes : 0;
        if (actual_bytes == expected_bytes) continue;
        harness::fail_test(SourceLocation(),
                           "--expect-path is %s, but %s_bytes grew by %" PRIu64
                           "; expected %" PRIu64,
                           expected_path, name, actual_bytes, expected_bytes);
    }
}

// The MRs cover whole pages, because the module copies partial pages even on the mapped path.
// The parent is the requester, because Yama lets a process copy only to its descendants.
void expect_one_sided_transfers_use_path() {
    constexpr std::size_t max_bytes = 512 * kib;
    auto [remote, local] = EndpointPair({.memory_bytes = max_bytes});
    for (const std::size_t length_bytes : {8UL, 4 * kib, max_bytes}) {
        const Span buffer = local.memory.first(length_bytes);
        buffer.fill_pattern(length_bytes);
        {
            const ScopedTrace trace("RDMA WRITE of %zu bytes", length_bytes);
            post_and_expect_path(local.qp, make_rdma_write(buffer, remote.memory), length_bytes);
        }
        buffer.fill_poison();
        const ScopedTrace trace("RDMA READ of %zu bytes", length_bytes);
        post_and_expect_path(local.qp, make_rdma_read(buffer, remote.memory), length_bytes);
        buffer.expect_pattern(length_bytes);
    }
}

}  // namespace

harness::Option make_expect_path_option() {
    return {"expect-path", "PATH", "fail unless pinbell uses this path: mapped, copied or assisted",
            &expected_path};
}

const char* apply_expect_path_option() {
    if (expected_path == nullptr) return nullptr;
    if (!std::ranges::contains(one_sided_paths, std::string_view(expected_path),
                               &PathCounter::name)) {
        return harness::format_option_error("expect-path", expected_path,
                                            "mapped, copied or assisted");
    }
    harness::set_precondition("expect_path.one_sided_transfers_use_only_that_path",
                              expect_one_sided_transfers_use_path);
    return nullptr;
}

}  // namespace sanity

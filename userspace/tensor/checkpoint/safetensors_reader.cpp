#include <algorithm>

#include "os/parse.hpp"
#include "tensor/checkpoint/safetensors_header.hpp"
#include "tensor/parallel.hpp"

namespace pinbell::tensor::safetensors {
namespace {

constexpr uint64_t length_bytes = sizeof(uint64_t);

class Source final : public Reader::Source {
public:
    Source(Input checkpoint_input, Checksums checksum_mode);
    void read(const std::vector<ReadRequest>& requests, const Progress& progress) const override;

private:
    struct Extent {
        uint64_t offset;
        uint64_t length;
        uint64_t first_checksum;
    };

    void check_layout(const Header& header, uint64_t data_bytes) const;
    bool is_checksum_equal(uint64_t index, uint32_t value) const;

    std::map<std::string, Extent> extents_;
    std::string checksums_;
};

Source::Source(Input checkpoint_input, Checksums checksum_mode)
    : Reader::Source(Format::safetensors, std::move(checkpoint_input), checksum_mode) {
    uint64_t json_bytes = 0;
    input.read(0, std::as_writable_bytes(std::span(&json_bytes, 1)));
    if (json_bytes > max_header_bytes)
        input.throw_bad_checkpoint("has a header of {} bytes; the limit is {}", json_bytes,
                                   max_header_bytes);
    const uint64_t start = length_bytes + json_bytes;
    Header header;
    try {
        header = Header::parse(input.read_text(length_bytes, json_bytes));
        check_layout(header, input.size() - start);
    } catch (const std::invalid_argument& error) {
        input.throw_bad_checkpoint("has a corrupt header: {}", error.what());
    }

    uint64_t checksum_count = 1;
    for (const auto& [name, item] : header.items) {
        specs.emplace_hint(specs.end(), name, item.spec);
        extents_.emplace_hint(extents_.end(), name,
                              Extent{start + item.begin, item.end - item.begin, checksum_count});
        checksum_count += count_blocks(item.spec);
    }
    if (auto found = header.metadata.extract(checksum_key)) {
        has_checksums = true;
        checksums_ = std::move(found.mapped());
    }
    if (has_checksums && should_verify &&
        (checksums_.size() != checksum_count * checksum_digits ||
         !is_checksum_equal(0, header.compute_checksum())))
        input.throw_bad_checkpoint(
            "fails its header's checksum: it is corrupt, or was edited without removing the "
            "metadata {}",
            checksum_key);
    metadata = std::move(header.metadata);
}

void Source::check_layout(const Header& header, uint64_t data_bytes) const {
    std::vector<std::pair<uint64_t, uint64_t>> ranges;
    for (const auto& [name, item] : header.items) {
        if (item.spec.dtype == DType::string || item.end < item.begin ||
            item.end - item.begin != item.spec.bytes())
            throw_formatted("tensor {} is {}, but its data_offsets are [{}, {}]", quote(name),
                            item.spec.text(), item.begin, item.end);
        ranges.emplace_back(item.begin, item.end);
    }
    std::ranges::sort(ranges);
    uint64_t covered = 0;
    for (const auto& [begin, end] : ranges) {
        if (begin != covered)
            throw_formatted("tensors overlap or leave a gap at offset {}",
                            std::min(begin, covered));
        covered = end;
    }
    if (covered > data_bytes)
        input.throw_bad_checkpoint("is truncated: it has {} bytes of data; expected {}", data_bytes,
                                   covered);
    if (covered < data_bytes)
        input.throw_bad_checkpoint("has {} bytes after its last tensor", data_bytes - covered);
}

bool Source::is_checksum_equal(uint64_t index, uint32_t value) const {
    const auto digits =
        std::string_view(checksums_).substr(index * checksum_digits, checksum_digits);
    return os::parse_number<uint32_t>(digits, 16) == value;
}

void Source::read(const std::vector<ReadRequest>& requests, const Progress& progress) const {
    struct Job {
        const ReadRequest* request;
        const Extent* extent;
        uint64_t start;
    };
    std::vector<Job> jobs;
    uint64_t total = 0;
    for (const ReadRequest& request : requests) {
        const Extent& extent = extents_.at(*request.name);
        for (uint64_t start = 0; start < extent.length; start += block_bytes)
            jobs.push_back({&request, &extent, start});
        total += extent.length;
    }
    std::ranges::sort(jobs, {}, [](const Job& job) { return job.extent->offset + job.start; });
    const bool should_check = has_checksums && should_verify;
    run_in_parallel(jobs.size(), total, [&](size_t index) {
        const auto [request, extent, start] = jobs[index];
        const uint64_t length = std::min(block_bytes, extent->length - start);
        Crc32c crc;
        input.read_and_checksum(extent->offset + start, length,
                                request->data ? request->data + start : nullptr,
                                should_check ? &crc : nullptr);
        if (should_check &&
            !is_checksum_equal(extent->first_checksum + start / block_bytes, crc.get_value())) {
            input.throw_bad_checkpoint(
                "fails the checksum of {}: it is corrupt, or was edited without removing the "
                "metadata {}",
                quote(*request->name), checksum_key);
        }
        progress(length);
    });
}

}  // namespace

bool has_signature(std::string_view first_bytes) {
    // The most significant byte of any valid header length is 0.
    return first_bytes.size() > length_bytes && first_bytes[length_bytes - 1] == '\0' &&
           std::string_view("{ \t\r\n").contains(first_bytes[length_bytes]);
}

std::shared_ptr<const Reader::Source> open(Input input, Checksums checksums) {
    return std::make_shared<Source>(std::move(input), checksums);
}

}  // namespace pinbell::tensor::safetensors

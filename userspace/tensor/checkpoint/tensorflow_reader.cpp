#include <cstring>
#include <mutex>
#include <set>

#include "tensor/checkpoint/formats.hpp"
#include "tensor/checkpoint/sorted_table.hpp"
#include "tensor/checkpoint/tensorflow_types.hpp"
#include "tensor/parallel.hpp"

namespace pinbell::tensor::tensorflow {
namespace {

using wire::Cursor;
using wire::Field;
using wire::Range;

class Source final : public Reader::Source {
public:
    Source(Input checkpoint_input, Checksums checksum_mode);
    void read(const std::vector<ReadRequest>& requests, const Progress& progress) const override;

private:
    struct Extent {
        Range block;
        Range values;  // for strings, the entire TensorProto
    };

    using BlockRequests = std::vector<std::pair<const ReadRequest*, Extent>>;  // of one block

    void parse_tensor_metadata(Cursor& cursor, Range meta);
    void locate_tensor_data(Cursor& cursor, const sorted_table::Record& record);
    bool should_verify_block(const BlockRequests& block_requests) const;
    void read_block(BlockRequests& block_requests, const Progress& progress) const;
    void decode(const ReadRequest& request, const Spec& spec, Range values) const;

    std::map<std::string, Extent> extents_;
    mutable std::mutex mutex_;  // guards verified_blocks_
    mutable std::set<uint64_t> verified_blocks_;
};

/// Returns the payload of the last field `number`; empty if the field is absent.
Range find_bytes_field(Cursor& cursor, Range message, uint64_t number) {
    Range found;
    cursor.for_each_field(message, [&](const Field& field) {
        if (field.number == number) found = field.bytes;
    });
    return found;
}

uint64_t find_varint_field(Cursor& cursor, Range message, uint64_t number) {
    uint64_t found = 0;
    cursor.for_each_field(message, [&](const Field& field) {
        if (field.number == number) found = field.value;
    });
    return found;
}

/// Whether each extent is empty or covers its entire dimension.
bool is_full_slice(Cursor& cursor, Range slice, const Shape& shape) {
    size_t axis = 0;
    bool is_full = true;
    cursor.for_each_field(slice, [&](const Field& extent) {
        is_full &=
            axis < shape.size() &&
            (extent.bytes.size() == 0 ||
             (find_varint_field(cursor, extent.bytes, field_number::extent_start) == 0 &&
              find_varint_field(cursor, extent.bytes, field_number::extent_length) == shape[axis]));
        ++axis;
    });
    return is_full;
}

Source::Source(Input checkpoint_input, Checksums checksum_mode)
    : Reader::Source(Format::tensorflow, std::move(checkpoint_input), checksum_mode) {
    has_checksums = true;
    const auto records = sorted_table::list_records(input, should_verify);
    if (records.empty() || records[0].value.size() > max_header_bytes)
        input.throw_bad_checkpoint(
            "has no table of contents, or one that exceeds the limit of {} bytes",
            max_header_bytes);
    if (should_verify) sorted_table::verify_block(input, records[0].block);
    Cursor cursor(input);
    const Range contents = find_bytes_field(cursor, records[0].value, field_number::slices_meta);
    if (contents.size() == 0)
        input.throw_bad_checkpoint(
            "is not a V1 checkpoint; it may be the index of a TensorFlow V2 checkpoint");
    cursor.for_each_field(contents, [&](const Field& field) {
        if (field.number == field_number::contents_tensor)
            parse_tensor_metadata(cursor, field.bytes);
    });
    for (const auto& record : std::span(records).subspan(1)) locate_tensor_data(cursor, record);
    if (extents_.size() != specs.size())
        input.throw_bad_checkpoint("is corrupt: it lists {} tensors, and holds {}", specs.size(),
                                   extents_.size());
}

void Source::parse_tensor_metadata(Cursor& cursor, Range meta) {
    const std::string name =
        cursor.read_text(find_bytes_field(cursor, meta, field_number::meta_name));
    const uint64_t code = find_varint_field(cursor, meta, field_number::meta_type);
    const Type* type = find_type(&Type::code, static_cast<uint32_t>(code));
    Spec spec{};
    try {
        check_utf8(name);
        if (!type)
            input.throw_bad_checkpoint(
                "has tensor {} with DataType {}, which TensorFlow's V1 reader does not support",
                quote(name), code);
        spec.dtype = type->dtype;
        cursor.for_each_field(
            find_bytes_field(cursor, meta, field_number::meta_shape), [&](const Field& field) {
                if (field.number == field_number::shape_dim && spec.shape.size() <= max_rank)
                    spec.shape.push_back(
                        find_varint_field(cursor, field.bytes, field_number::dim_size));
            });
        static_cast<void>(spec.bytes());
    } catch (const std::invalid_argument& error) {
        input.throw_bad_checkpoint("has a corrupt table of contents: {}", error.what());
    }
    if (!is_full_slice(cursor, find_bytes_field(cursor, meta, field_number::meta_slice),
                       spec.shape))
        input.throw_bad_checkpoint(
            "has tensor {} in several slices, which TensorFlow's V1 reader does not support",
            quote(name));
    if (!specs.emplace(name, spec).second)
        input.throw_bad_checkpoint("is corrupt: tensor {} is duplicated", quote(name));
}

void Source::locate_tensor_data(Cursor& cursor, const sorted_table::Record& record) {
    const Range slice = find_bytes_field(cursor, record.value, field_number::slices_data);
    const Range name = find_bytes_field(cursor, slice, field_number::saved_name);
    const auto listed = specs.find(name.size() <= max_header_bytes ? cursor.read_text(name) : "");
    if (listed == specs.end())
        input.throw_bad_checkpoint("is corrupt: the tensor at byte {} is not listed",
                                   record.value.begin);
    const Spec& spec = listed->second;
    const Type& type = *find_type(&Type::dtype, spec.dtype);
    const Range proto = find_bytes_field(cursor, slice, field_number::saved_data);
    const Range values =
        spec.dtype == DType::string ? proto : find_bytes_field(cursor, proto, type.field);
    // Each element takes at least one byte, which bounds the allocation that a file can cause.
    const bool has_valid_size =
        type.is_raw() ? values.size() == spec.bytes() : values.size() >= spec.count();
    if (!has_valid_size || !extents_.emplace(listed->first, Extent{record.block, values}).second)
        input.throw_bad_checkpoint("is corrupt: the data of tensor {} does not match {}",
                                   quote(listed->first), spec.text());
}

void Source::read(const std::vector<ReadRequest>& requests, const Progress& progress) const {
    std::map<uint64_t, BlockRequests> by_block;
    uint64_t total = 0;
    for (const ReadRequest& request : requests) {
        const Extent& extent = extents_.at(*request.name);
        by_block[extent.block.begin].emplace_back(&request, extent);
        total += extent.values.size();
    }
    std::vector<BlockRequests*> blocks;
    blocks.reserve(by_block.size());
    for (auto& [begin, block_requests] : by_block) blocks.push_back(&block_requests);
    run_in_parallel(blocks.size(), total,
                    [&](size_t index) { read_block(*blocks[index], progress); });
}

/// TensorFlow stores small tensors in one block with a large one. That block is verified once, not
/// once per small tensor.
bool Source::should_verify_block(const BlockRequests& block_requests) const {
    const auto [block, values] = block_requests.front().second;
    const bool is_small_part =
        block_requests.size() == 1 && values.size() + (4 << 10) < block.size() / 2;
    const std::lock_guard guard(mutex_);
    return should_verify && !(is_small_part && verified_blocks_.contains(block.begin));
}

/// Checksums the block in one pass, which also copies the floating-point tensors out.
void Source::read_block(BlockRequests& block_requests, const Progress& progress) const {
    std::ranges::sort(block_requests, {},
                      [](const auto& item) { return item.second.values.begin; });
    const Range block = block_requests.front().second.block;
    const bool should_check = should_verify_block(block_requests);
    Crc32c crc;
    uint64_t next = block.begin;
    const auto checksum_up_to = [&](uint64_t end) {
        if (should_check) input.read_and_checksum(next, end - next, nullptr, &crc);
    };
    const auto is_raw = [&](const ReadRequest* request) {
        return find_type(&Type::dtype, specs.at(*request->name).dtype)->is_raw();
    };
    for (const auto& [request, extent] : block_requests) {
        if (!is_raw(request) || extent.values.size() == 0) continue;
        checksum_up_to(extent.values.begin);
        input.read_and_checksum(extent.values.begin, extent.values.size(), request->data,
                                should_check ? &crc : nullptr);
        next = extent.values.end;
    }
    checksum_up_to(block.end);
    if (should_check) {
        sorted_table::verify_block(input, block, crc);
        const std::lock_guard guard(mutex_);
        verified_blocks_.insert(block.begin);
    }
    for (const auto& [request, extent] : block_requests) {
        const Spec& spec = specs.at(*request->name);
        if (!is_raw(request)) decode(*request, spec, extent.values);
        progress(spec.bytes());
    }
}

void Source::decode(const ReadRequest& request, const Spec& spec, Range values) const {
    Cursor cursor(input);
    const uint64_t expected = spec.count();
    uint64_t count = 0;
    if (spec.dtype == DType::string) {
        cursor.for_each_field(std::exchange(values, {}), [&](const Field& field) {
            if (field.number != find_type(&Type::dtype, DType::string)->field) return;
            if (count++ < expected && request.strings)
                request.strings->push_back(cursor.read_text(field.bytes));
        });
    }
    visit_integer_type(spec.dtype, [&]<class Integer>(Integer) {
        for (; count < expected && values.size() != 0; ++count) {
            const auto element = static_cast<Integer>(cursor.read_varint(values));
            if (request.data)
                std::memcpy(request.data + count * sizeof element, &element, sizeof element);
        }
    });
    if (count != expected || values.size() != 0)
        input.throw_bad_checkpoint("is corrupt: the data of tensor {} does not match {}",
                                   quote(*request.name), spec.text());
}

}  // namespace

std::shared_ptr<const Reader::Source> open(Input input, Checksums checksums) {
    return std::make_shared<Source>(std::move(input), checksums);
}

}  // namespace pinbell::tensor::tensorflow

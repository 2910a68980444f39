#include <protozero/pbf_writer.hpp>

#include "tensor/checkpoint/formats.hpp"
#include "tensor/checkpoint/sorted_table.hpp"
#include "tensor/checkpoint/tensorflow_types.hpp"

namespace pinbell::tensor::tensorflow {
namespace {

using protozero::pbf_writer;
using wire::encode_field_header;

constexpr uint64_t max_values_bytes = (1ULL << 31) - 4096;
constexpr size_t max_name_bytes = 1024;
/// TensorFlow's reader aborts on a higher rank.
constexpr size_t max_dimensions = 8;

/// TensorFlow's OrderedCode encoding of 0, the name, the rank, and (0, -1) for each dimension.
std::string encode_key(const std::string& name, size_t rank) {
    std::string key(1, '\0');
    for (const char byte : name) {
        key += byte;
        if (byte == '\0' || byte == '\xff') key += static_cast<char>(~byte);
    }
    key += {'\0', '\1'};
    key += rank == 0 ? std::string(1, '\0') : std::string{'\1', static_cast<char>(rank)};
    for (size_t axis = 0; axis < rank; ++axis) key += "\x80\x7f";
    return key;
}

// A submessage that may be empty is passed to add_message(), since a nested pbf_writer omits it.
std::string encode_full_slice(const Spec& spec) {
    std::string slice;
    pbf_writer writer(slice);
    for (size_t axis = 0; axis < spec.shape.size(); ++axis)
        writer.add_message(field_number::slice_extent, std::string());
    return slice;
}

std::string encode_shape(const Shape& shape) {
    std::string dimensions;
    pbf_writer writer(dimensions);
    for (const uint64_t length : shape)
        pbf_writer(writer, field_number::shape_dim).add_uint64(field_number::dim_size, length);
    return dimensions;
}

std::string encode_table_of_contents(const Entries& entries) {
    std::string contents;
    pbf_writer writer(contents);
    for (const auto& [name, entry] : entries) {
        pbf_writer meta(writer, field_number::contents_tensor);
        meta.add_string(field_number::meta_name, name);
        meta.add_message(field_number::meta_shape, encode_shape(entry.spec.shape));
        meta.add_uint32(field_number::meta_type, find_type(&Type::dtype, entry.spec.dtype)->code);
        meta.add_message(field_number::meta_slice, encode_full_slice(entry.spec));
    }
    if (contents.size() > max_header_bytes - 16)
        throw_formatted("the table of contents exceeds the limit of {} bytes", max_header_bytes);
    pbf_writer(writer, field_number::contents_versions)
        .add_int32(field_number::versions_producer, 1);
    return encode_field_header(field_number::slices_meta, contents.size()) + contents;
}

/// Returns the part of a tensor's record that precedes its `values_bytes` of encoded values.
std::string encode_record_prefix(const std::string& name, const Spec& spec, const Type& type,
                                 uint64_t values_bytes) {
    // Numbers are one packed field; each string is a field with its own header.
    const std::string packed_header = type.dtype == DType::string || values_bytes == 0
                                          ? ""
                                          : encode_field_header(type.field, values_bytes);
    std::string slice;
    pbf_writer writer(slice);
    writer.add_string(field_number::saved_name, name);
    writer.add_message(field_number::saved_slice, encode_full_slice(spec));
    slice += encode_field_header(field_number::saved_data, packed_header.size() + values_bytes);
    slice += packed_header;
    return encode_field_header(field_number::slices_data, slice.size() + values_bytes) + slice;
}

/// Calls `visit(elements)` for each chunk of an integer tensor.
template <class Visit>
void for_each_integer_chunk(const Tensor& tensor, Visit&& visit) {
    visit_integer_type(tensor.spec().dtype, [&]<class Integer>(Integer) {
        for_each_chunk(tensor, [&](Bytes chunk) {
            visit(std::span(reinterpret_cast<const Integer*>(chunk.data()),
                            chunk.size() / sizeof(Integer)));
        });
    });
}

uint64_t measure_values(const Tensor& tensor, const Type& type) {
    uint64_t total = 0;
    if (type.is_raw()) return tensor.spec().bytes();
    if (type.dtype == DType::string) {
        for (const std::string& text : tensor.strings())
            total += 1 + wire::get_varint_bytes(text.size()) + text.size();
        return total;
    }
    for_each_integer_chunk(tensor, [&](auto elements) {
        uint64_t sum = 0;
        for (const auto element : elements) sum += wire::get_varint_bytes(int64_t{element});
        total += sum;
    });
    return total;
}

/// Returns the number of bytes written.
uint64_t write_values(const Tensor& tensor, const Type& type, sorted_table::Writer& table,
                      const Progress& progress) {
    uint64_t total = 0;
    const auto append = [&](Bytes bytes) {
        table.append(bytes);
        total += bytes.size();
    };
    if (type.is_raw()) {
        for_each_chunk(tensor, [&](Bytes chunk) { append(chunk), progress(chunk.size()); });
    } else if (type.dtype == DType::string) {
        for (const std::string& text : tensor.strings()) {
            append(to_bytes(encode_field_header(type.field, text.size())));
            append(to_bytes(text));
        }
    } else {
        const auto buffer = std::make_unique_for_overwrite<char[]>(
            std::min(tensor.spec().count(), chunk_bytes) * wire::max_varint_bytes);
        for_each_integer_chunk(tensor, [&](auto elements) {
            char* end = buffer.get();
            for (const auto element : elements)
                end += protozero::add_varint_to_buffer(end, int64_t{element});
            append(to_bytes({buffer.get(), end}));
            progress(elements.size_bytes());
        });
    }
    return total;
}

void write_record(const std::string& key, const std::string& name, const Tensor& tensor,
                  sorted_table::Writer& table, const Progress& progress) {
    const Type& type = *find_type(&Type::dtype, tensor.spec().dtype);
    const uint64_t length = measure_values(tensor, type);
    if (length > max_values_bytes)
        throw_formatted("the strings of tensor {} take {} bytes; the limit is {}", quote(name),
                        length, max_values_bytes);
    const std::string prefix = encode_record_prefix(name, tensor.spec(), type, length);
    table.begin_record(key, prefix.size() + length);
    table.append(to_bytes(prefix));
    if (write_values(tensor, type, table, progress) != length)
        throw_formatted("tensor {} was modified during the save", quote(name));
    table.end_record();
}

}  // namespace

void check_entry(const std::string& name, const Spec& spec) {
    const Type* type = find_type(&Type::dtype, spec.dtype);
    if (!type)
        throw_formatted(
            "tensor {} has dtype {}, which the tensorflow format does not support; safetensors "
            "does",
            quote(name), name_of(spec.dtype));
    if (name.size() > max_name_bytes)
        throw_formatted("name has {} bytes; the tensorflow format's limit is {}; use safetensors",
                        name.size(), max_name_bytes);
    if (spec.shape.size() > max_dimensions)
        throw_formatted(
            "tensor {} has {} dimensions; the tensorflow format's limit is {}; use safetensors",
            quote(name), spec.shape.size(), max_dimensions);
    if (spec.count() > max_values_bytes / type->max_element_bytes) {
        throw_formatted(
            "tensor {} has {} elements; the tensorflow format's limit is {} for {}; use "
            "safetensors",
            quote(name), spec.count(), max_values_bytes / type->max_element_bytes,
            name_of(spec.dtype));
    }
}

void write(const Entries& entries, Output& output, const Progress& progress) {
    std::map<std::string, const Entries::value_type*> by_key;
    for (const auto& item : entries)
        by_key.emplace(encode_key(item.first, item.second.spec.shape.size()), &item);

    sorted_table::Writer table(output);
    const std::string contents = encode_table_of_contents(entries);
    table.begin_record("", contents.size());
    table.append(to_bytes(contents));
    table.end_record();
    for (const auto& [key, item] : by_key)
        write_record(key, item->first, produce_tensor(item->first, item->second), table, progress);
    table.finish();
}

}  // namespace pinbell::tensor::tensorflow

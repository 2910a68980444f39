#include <algorithm>
#include <cctype>

#include "tensor/checkpoint/formats.hpp"

namespace pinbell::tensor {
namespace {

void write(Format format, const Entries& entries, const Metadata& metadata, Output& output,
           const Progress& optional_progress) {
    const Progress progress = optional_progress ? optional_progress : [](uint64_t) {};
    if (format == Format::tensorflow) return tensorflow::write(entries, output, progress);
    safetensors::write(entries, metadata, output, progress);
}

}  // namespace

std::string_view name_of(Format format) {
    return format == Format::safetensors ? "safetensors" : "tensorflow";
}

Format format_named(std::string_view name) {
    const auto is_same = [](unsigned char letter, char expected) {
        return std::tolower(letter) == expected;
    };
    for (const Format format : {Format::safetensors, Format::tensorflow}) {
        if (std::ranges::equal(os::trim(name), name_of(format), is_same)) return format;
    }
    throw_formatted("format {} is unknown; use safetensors or tensorflow", quote(name));
}

Tensor produce_tensor(const std::string& name, const Builder::Entry& entry) {
    Tensor tensor = entry.produce();
    if (tensor.spec() != entry.spec)
        throw_formatted("tensor {} was added as {}, but produce() returned {}", quote(name),
                        entry.spec.text(), tensor.spec().text());
    return tensor;
}

void Builder::add(const std::string& name, const Tensor& tensor) {
    add(name, {tensor.spec(), [tensor] { return tensor; }});
}

void Builder::add(const std::string& name, Entry later) {
    if (entries_.contains(name)) throw_formatted("tensor {} already exists", quote(name));
    check_utf8(name);
    if (!later.produce) throw_formatted("the produce function of tensor {} is empty", quote(name));
    (format_ == Format::tensorflow ? tensorflow::check_entry : safetensors::check_entry)(
        name, later.spec);
    entries_.emplace(name, std::move(later));
}

void Builder::add_metadata(const std::string& key, const std::string& value) {
    if (format_ == Format::tensorflow)
        throw_formatted("the tensorflow format does not support metadata; safetensors does");
    safetensors::check_metadata(key, value);
    if (!metadata_.emplace(key, value).second)
        throw_formatted("metadata key {} already exists", quote(key));
}

std::string Builder::build() const {
    uint64_t estimate = 256;
    for (const auto& [name, entry] : entries_)
        estimate += entry.spec.bytes() * 1001 / 1000 + 3 * name.size() + 128;
    MemoryOutput output;
    output.text.reserve(estimate);
    write(format_, entries_, metadata_, output, {});
    return std::move(output.text);
}

void Builder::save(const std::filesystem::path& path, const Progress& progress) const {
    FileOutput output(path);
    write(format_, entries_, metadata_, output, progress);
    output.commit();
}

}  // namespace pinbell::tensor

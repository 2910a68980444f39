#include <mutex>

#include "tensor/allocation.hpp"
#include "tensor/checkpoint/formats.hpp"
#include "tensor/checkpoint/sorted_table.hpp"
#include "tensor/targets.hpp"

namespace pinbell::tensor {
namespace {

const Progress ignore_progress = [](uint64_t) {};

std::shared_ptr<const Reader::Source> open_source(Input input, Checksums checksums) {
    const std::string start = input.read_text(0, std::min<uint64_t>(input.size(), 64));
    // safetensors is tested first: its data may end like a table's footer, but no table has its
    // signature.
    if (safetensors::has_signature(start)) return safetensors::open(std::move(input), checksums);
    const bool begins_with_empty_key = start.starts_with(std::string_view("\0\0", 2));
    if (begins_with_empty_key && sorted_table::has_footer(input))
        return tensorflow::open(std::move(input), checksums);
    if (start.empty()) input.throw_bad_checkpoint("is empty");
    if (start.starts_with("version https://git-lfs"))
        input.throw_bad_checkpoint("is a Git LFS pointer; run 'git lfs pull'");
    if (start.starts_with("PK\3\4"))
        input.throw_bad_checkpoint("is a zip file, as torch.save writes; use safetensors");
    input.throw_bad_checkpoint(
        "is truncated, or neither a safetensors file nor a TensorFlow V1 checkpoint");
}

Input open_file(const std::filesystem::path& path) {
    std::error_code ignored;
    if (!exists(path, ignored) && std::filesystem::exists(path.native() + ".index", ignored))
        throw_formatted<BadCheckpoint>(
            "{} is the prefix of a TensorFlow V2 checkpoint; only V1 is supported",
            quote(path.native()));
    return Input(path);
}

}  // namespace

Reader::Reader(const std::filesystem::path& path, Checksums checksums)
    : source_(open_source(open_file(path), checksums)) {}

Reader::Reader(std::span<const std::byte> bytes, Checksums checksums)
    : source_(open_source(Input(bytes), checksums)) {}

Format Reader::format() const {
    return source_->format;
}

const Specs& Reader::specs() const {
    return source_->specs;
}

const Metadata& Reader::metadata() const {
    return source_->metadata;
}

bool Reader::has_checksums() const {
    return source_->has_checksums;
}

Tensors Reader::load(const std::optional<std::vector<std::string>>& names) const {
    Tensors tensors;
    std::map<std::string, std::vector<std::string>> strings;
    std::vector<ReadRequest> requests;
    const auto add_request = [&](const std::string& name, const Spec& spec) {
        if (tensors.contains(name) || strings.contains(name)) return;
        requests.push_back(spec.dtype == DType::string
                               ? ReadRequest{&name, nullptr, &strings[name]}
                               : ReadRequest{&name, allocate_tensor(tensors, name, spec)});
    };
    if (names) {
        for (const std::string& name : *names) add_request(name, find_tensor(specs(), name));
    } else {
        for (const auto& [name, spec] : specs()) add_request(name, spec);
    }
    source_->read(requests, ignore_progress);
    for (auto& [name, values] : strings)
        tensors.try_emplace(name, specs().at(name).shape, std::move(values));
    return tensors;
}

void Reader::load_into(const Targets& targets) const {
    std::vector<ReadRequest> requests;
    for_each_target(
        targets, [&](const std::string& name) { return find_tensor(specs(), name); },
        [&](const std::string& name, std::byte* destination) {
            requests.push_back({&name, destination});
        });
    source_->read(requests, ignore_progress);
}

void Reader::verify(const Progress& progress) const {
    std::vector<ReadRequest> requests;
    for (const auto& [name, spec] : specs()) requests.push_back({&name});
    std::mutex mutex;
    source_->read(requests, [&](uint64_t bytes) {
        const std::lock_guard guard(mutex);
        if (progress) progress(bytes);
    });
}

}  // namespace pinbell::tensor

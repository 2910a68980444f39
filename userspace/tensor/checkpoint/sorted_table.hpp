// LevelDB's SSTable format, uncompressed. LevelDB's implementation needs each value in memory,
// which would be a second copy of a tensor.
#pragma once

#include "tensor/checkpoint/output.hpp"
#include "tensor/checkpoint/protobuf_wire.hpp"

namespace pinbell::tensor::sorted_table {

/// Writes one block per record. Keys must be in ascending order.
class Writer {
public:
    explicit Writer(Output& output) : output_(output) {}

    void begin_record(const std::string& key, uint64_t value_bytes);
    void append(Bytes bytes);
    void end_record();
    void finish();

private:
    /// Returns the block's handle.
    std::string end_block(const std::vector<uint32_t>& restarts);

    Output& output_;
    Crc32c crc_;
    uint64_t block_start_ = 0;
    std::string key_;
    std::string index_;
    std::vector<uint32_t> index_restarts_;
};

bool has_footer(const Input& input);

struct Record {
    wire::Range value;
    wire::Range block;
};

/// Returns the records in key order. Verifies the checksum of the index block only.
std::vector<Record> list_records(const Input& input, bool should_verify);

/// `crc` must cover the entire block.
void verify_block(const Input& input, wire::Range block, Crc32c crc);
void verify_block(const Input& input, wire::Range block);

}  // namespace pinbell::tensor::sorted_table

// Megatron-LM's indexed dataset, PREFIX.bin and PREFIX.idx, and our record of its tokenizer beside it.
// docs/data.md describes them. Numbers are little-endian and not aligned.
#pragma once

#include <array>
#include <bit>
#include <string>
#include <string_view>

#include "core/integer.h"

namespace lockstep::indexed_format {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::string_view kMagic{"MMIDIDX\0\0", 9};
inline constexpr uint64_t kVersion = 1;
/// Format 3 adds preference pairs, which an older reader would take for instruction examples. Other datasets keep
/// format 2.
inline constexpr int kTokenizerRecordVersion = 3;
inline constexpr int kRecordVersionWithoutPairs = 2;

/// Codes 6 and 7 are floating-point types, which hold no tokens.
enum class IdType : std::uint8_t { uint8 = 1, int8 = 2, int16 = 3, int32 = 4, int64 = 5, uint16 = 8 };

struct [[gnu::packed]] Header {
  char magic[9];
  uint64_t version;
  IdType id_type;
  uint64_t sequences;
  uint64_t boundaries;  ///< the number of documents, plus one
};
// The header is followed by int32 lengths[sequences], int64 byte offsets[sequences], and int64 first
// sequences[boundaries]. A multimodal dataset's index ends with int8 modes[sequences].

/// The type in which Lockstep writes ids.
inline IdType id_type_for(int64_t vocab_size) { return vocab_size <= 65536 ? IdType::uint16 : IdType::int32; }

inline Header header_for(IdType id_type, int64_t sequences, int64_t documents) {
  Header header{.version = kVersion,
                .id_type = id_type,
                .sequences = static_cast<uint64_t>(sequences),
                .boundaries = static_cast<uint64_t>(documents + 1)};
  kMagic.copy(header.magic, sizeof(header.magic));
  return header;
}

/// A dataset's checksum, from the checksums of its `.bin` and `.idx` files.
inline std::string dataset_checksum(const std::string& of_tokens, const std::string& of_index) {
  return of_tokens + of_index;
}

inline std::string tokens_path(const std::string& prefix) { return prefix + ".bin"; }
inline std::string index_path(const std::string& prefix) { return prefix + ".idx"; }
inline std::string tokenizer_path(const std::string& prefix) { return prefix + ".tokenizer.json"; }
inline std::string tokenizer_files_path(const std::string& prefix) { return prefix + ".tokenizer.files"; }
inline std::array<std::string, 4> all_paths(const std::string& prefix) {
  return {tokens_path(prefix), index_path(prefix), tokenizer_path(prefix), tokenizer_files_path(prefix)};
}

}  // namespace lockstep::indexed_format

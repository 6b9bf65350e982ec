// The module that reads Parquet and Arrow files.
#include <arrow/config.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include "core/error.h"
#include "core/integer.h"
#include "data/arrow/json_rows.h"
#include "data/ingest/table_reader.h"

namespace lockstep {
namespace {

constexpr int64_t kBytesAtATime = kMiB / 8;

void check(const arrow::Status& status) {
  if (!status.ok()) fail("{}", status.message());
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

/// Arrow's own allocators keep much of what they have once had.
arrow::MemoryPool* pool() { return arrow::system_memory_pool(); }

/// What the formats share: they give batches of rows, one of which is held at a time.
class BatchReader : public TableReader {
 public:
  int64_t read(std::string& lines) final {
    while (!batch_ || row_ == batch_->num_rows()) {
      batch_.reset();
      batch_ = next_batch();
      if (!batch_) return 0;
      check(batch_->ValidateFull());  // a damaged file's offsets may point anywhere
      row_ = 0;
    }
    const int64_t first = row_;
    for (; row_ < batch_->num_rows() && std::ssize(lines) < kBytesAtATime; lines += '\n')
      append_row(*batch_, row_++, lines);
    return row_ - first;
  }

 protected:
  explicit BatchReader(const std::string& path) : file_(checked(arrow::io::ReadableFile::Open(path, pool()))) {}

  /// Null at the end.
  virtual std::shared_ptr<arrow::RecordBatch> next_batch() = 0;

  std::shared_ptr<arrow::io::ReadableFile> file_;

 private:
  std::shared_ptr<arrow::RecordBatch> batch_;
  int64_t row_ = 0;
};

/// Decodes page by page, so a row group of any size takes little memory.
class ParquetReader : public BatchReader {
 public:
  explicit ParquetReader(const std::string& path) : BatchReader(path) {
    parquet::ReaderProperties pages(pool());
    pages.enable_buffered_stream();
    pages.set_buffer_size(kBytesAtATime);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties columns;
    columns.set_pre_buffer(false);
    columns.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file_, pages));
    reader_ = checked(builder.memory_pool(pool())->properties(columns)->Build());
    metadata_ = reader_->parquet_reader()->metadata();
  }

  double progress() const override {
    return static_cast<double>(rows_) / static_cast<double>(std::max<int64_t>(metadata_->num_rows(), 1));
  }

 private:
  std::shared_ptr<arrow::RecordBatch> next_batch() override {
    while (true) {
      if (std::shared_ptr<arrow::RecordBatch> batch = group_ ? checked(group_->Next()) : nullptr) {
        rows_ += batch->num_rows();
        return batch;
      }
      if (groups_ == metadata_->num_row_groups()) break;
      const auto group = metadata_->RowGroup(groups_);
      const int64_t row_bytes = group->total_byte_size() / std::max<int64_t>(group->num_rows(), 1);
      reader_->set_batch_size(std::clamp<int64_t>(kBytesAtATime / std::max<int64_t>(row_bytes, 1), 1, 256));
      group_ = checked(reader_->GetRecordBatchReader({groups_++}));
    }
    if (rows_ != metadata_->num_rows())
      fail("it has {} of the {} rows that its footer counts", rows_, metadata_->num_rows());
    return nullptr;
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::unique_ptr<arrow::RecordBatchReader> group_;
  int groups_ = 0;
  int64_t rows_ = 0;
};

/// The batches are as large as their writer made them.
class ArrowReader : public BatchReader {
 public:
  explicit ArrowReader(const std::string& path) : BatchReader(path), size_(checked(file_->GetSize())) {
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = pool();
    options.use_threads = false;
    if (bytes_at(0, 6) == "ARROW1") {
      indexed_ = checked(arrow::ipc::RecordBatchFileReader::Open(file_, options));
      return;
    }
    // A stream that is cut off between two batches would otherwise look whole.
    const bool has_its_end = size_ >= 8 && bytes_at(size_ - 8, 8) == std::string_view("\xFF\xFF\xFF\xFF\0\0\0\0", 8);
    if (!has_its_end) fail("it does not end as an Arrow stream does");
    check(file_->Seek(0));
    stream_ = checked(arrow::ipc::RecordBatchStreamReader::Open(file_, options));
  }

  double progress() const override {
    return indexed_ ? batches_ / static_cast<double>(std::max(indexed_->num_record_batches(), 1))
                    : static_cast<double>(checked(file_->Tell())) / static_cast<double>(size_);
  }

 private:
  std::string bytes_at(int64_t position, int64_t count) {
    return checked(file_->ReadAt(position, std::min(count, size_)))->ToString();
  }

  std::shared_ptr<arrow::RecordBatch> next_batch() override {
    if (stream_) return checked(stream_->Next());
    return batches_ < indexed_->num_record_batches() ? checked(indexed_->ReadRecordBatch(batches_++)) : nullptr;
  }

  int64_t size_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  std::shared_ptr<arrow::RecordBatchReader> stream_;
  int batches_ = 0;
};

template <class Reader>
std::unique_ptr<TableReader> open_with(const std::string& path) {
  return std::make_unique<Reader>(path);
}

std::string versions() { return "Apache Arrow " + arrow::GetBuildInfo().version_string; }

}  // namespace

extern "C" const ArrowModule lockstep_arrow_module{open_with<ParquetReader>, open_with<ArrowReader>, versions};

}  // namespace lockstep

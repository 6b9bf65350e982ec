#include "monitoring/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdio>

#include "monitoring/terminal.h"
#include "monitoring/text.h"

namespace lockstep {
namespace {

std::shared_ptr<spdlog::logger> make_logger(spdlog::sink_ptr sink, const char* pattern) {
  auto logger = std::make_shared<spdlog::logger>("lockstep", std::move(sink));
  logger->set_pattern(pattern);
  logger->flush_on(spdlog::level::info);
  return logger;
}

spdlog::sink_ptr sink_for(Log::Stream stream) {
  if (stream == Log::Stream::standard_error) return std::make_shared<spdlog::sinks::stderr_sink_mt>();
  return std::make_shared<spdlog::sinks::stdout_sink_mt>();
}

void draw(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

}  // namespace

Log::Log(Job& job, Stream stream)
    : job_(job),
      speaks_(job.rank() == 0),
      has_terminal_(speaks_ && stream == Stream::standard_output && output_reaches_a_terminal()),
      normal_(make_logger(sink_for(stream), "[%T] %v")),
      problems_(make_logger(sink_for(Stream::standard_error), "%v")) {}

Log::~Log() { hide_progress(); }

void Log::speak_on_every_host() { speaks_ = job_.rank() == job_.host_ranks().front(); }

void Log::copy_to(const std::filesystem::path& path) {
  const auto file = std::make_shared<spdlog::sinks::basic_file_sink_mt>(path.string());
  file_ = make_logger(file, "[%Y-%m-%d %T] %v");
  normal_->sinks().push_back(file);
  problems_->sinks().push_back(file);
}

void Log::note(const std::string& message) {
  if (file_) file_->log(spdlog::level::info, spdlog::string_view_t(printable(message)));
}

void Log::warn_once(const std::string& message) {
  if (speaks_) write_problem("warning: " + message);
}

void Log::warn_together(const std::string& message) {
  if (const auto merged = merge_messages(job_, message)) warn_once(*merged);
}

void Log::warn_from_this_rank(const std::string& message) { write_problem("warning: " + from_this_rank(message)); }

void Log::error(const std::exception& failure) {
  if (dynamic_cast<const AgreedError*>(&failure) == nullptr) {
    write_problem("error: " + from_this_rank(failure.what()));
  } else if (speaks_) {
    write_problem(std::string("error: ") + failure.what());
  }
}

void Log::show_progress(double fraction, const std::string& caption) {
  if (!has_terminal_) return;
  constexpr size_t kWidth = 24;
  const auto filled = static_cast<size_t>(fraction * kWidth);
  // Wrapping is off meanwhile, or a narrow terminal would scroll at every step.
  draw(fmt::format("\r\033[K\033[?7l[{:<{}}] {:3.0f}% {}\033[?7h", std::string(filled, '='), kWidth, fraction * 100,
                   caption));
  shows_bar_ = true;
}

void Log::hide_progress() {
  if (std::exchange(shows_bar_, false)) draw("\r\033[K");
}

void Log::write_info(const std::string& message) {
  hide_progress();
  normal_->log(spdlog::level::info, spdlog::string_view_t(printable(message)));
}

void Log::write_problem(const std::string& message) {
  hide_progress();
  problems_->log(spdlog::level::warn, spdlog::string_view_t(printable(message)));
}

std::string Log::from_this_rank(const std::string& message) const {
  return job_.size() == 1 ? message : fmt::format("rank {}: {}", job_.rank(), message);
}

}  // namespace lockstep

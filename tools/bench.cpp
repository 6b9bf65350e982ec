#include "parallel/launcher.h"
#include "tools/commands.h"
#include "training/benchmark.h"
#include "training/config/resolve.h"

namespace lockstep {

int bench_command(const BenchArguments& arguments) {
  const auto bench = [&](Job& job, Log& log) {
    require_the_launchers_size(job);
    Config config;
    together(job, [&] {
      config = workload_config(arguments.workload, arguments.overrides);
      resolve(config, job.size(), Purpose::benchmark);
    });
    const std::vector<Metric> result =
        run_benchmark(config, {arguments.document_length, arguments.profile, arguments.save_in}, job, log);
    if (arguments.json && job.rank() == 0) fmt::print("{}\n", to_json(result));
  };
  return run_as_job(bench, arguments.json ? Log::Stream::standard_error : Log::Stream::standard_output);
}

}  // namespace lockstep

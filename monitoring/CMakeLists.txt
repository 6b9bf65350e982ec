lockstep_layer(monitoring
  SOURCES clock_offset.cpp console_sink.cpp event_format.cpp flops.cpp log.cpp memory_report.cpp metrics.cpp
          metrics_file.cpp phase_times.cpp progress.cpp sinks.cpp tensorboard_sink.cpp terminal.cpp text.cpp tracer.cpp
  USES core parallel model
  PRIVATE external::protozero nlohmann_json::nlohmann_json spdlog::spdlog)

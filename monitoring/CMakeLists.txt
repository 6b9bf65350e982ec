# read_page_files(VARIABLE FILE...) joins files of the report's page, which is made again when one of them changes.
function(read_page_files variable)
  foreach(name ${ARGN})
    file(READ report/page/${name} text)
    string(APPEND joined "${text}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page/${name})
  endforeach()
  set(${variable} "${joined}" PARENT_SCOPE)
endfunction()

read_page_files(html page.html)
read_page_files(style page.css)
read_page_files(script elements.js scales.js plot.js line_chart.js heat_map.js curves.js tensors.js experts.js
                       resources.js tables.js main.js)
configure_file(report/assets.cpp.in assets.cpp @ONLY)

lockstep_layer(monitoring
  SOURCES clock_offset.cpp console.cpp flops.cpp log.cpp memory_report.cpp metrics.cpp op_profile.cpp phase_times.cpp
          progress.cpp terminal.cpp tracer.cpp
          monitors/activations.cpp monitors/catalogue.cpp monitors/device_stats.cpp monitors/drift.cpp
          monitors/fingerprints.cpp monitors/norms.cpp monitors/spectrum.cpp
          report/history.cpp report/page.cpp report/series.cpp
          sinks/console_sink.cpp sinks/event_format.cpp sinks/metrics_file.cpp sinks/sinks.cpp
          sinks/tensorboard_sink.cpp
          ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp
  USES core parallel model
  PRIVATE Eigen3::Eigen external::protozero spdlog::spdlog)
target_include_directories(lockstep_monitoring PUBLIC include) # the public headers that this layer owns

# Asks musabridge about the installed torch. The answers are not stored here, so that the cache can be moved.
get_filename_component(musabridge_home "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
execute_process(COMMAND "${musabridge_home}/prepare" --cmake
  OUTPUT_VARIABLE musabridge_facts RESULT_VARIABLE musabridge_status)
if(NOT musabridge_status EQUAL 0)
  message(FATAL_ERROR "musabridge cannot build against torch here, for the reason above.")
endif()
foreach(musabridge_name version root includes defines levels)
  string(REGEX MATCH "\nmusabridge_${musabridge_name}=([^\n]*)" musabridge_line "${musabridge_facts}")
  set(musabridge_${musabridge_name} "${CMAKE_MATCH_1}")
endforeach()

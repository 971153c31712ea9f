# cmake -DSOURCE=attention.cu -DCOPY=copy.cu -P planted_bug.cmake

file(READ ${SOURCE} text)

function(replace old new)
  string(FIND "${text}" "${old}" position)
  if(position EQUAL -1)
    message(FATAL_ERROR "${SOURCE} no longer has `${old}`: update ${CMAKE_CURRENT_LIST_FILE}")
  endif()
  string(REPLACE "${old}" "${new}" text "${text}")
  set(text "${text}" PARENT_SCOPE)
endfunction()

replace("void attention(" "void attention_with_planted_bug(")
replace("sync_block()" "if (!planted(test::PlantedBug::removed_barrier)) sync_block()")
replace("wait_for_copies()" "if (!planted(test::PlantedBug::removed_wait)) wait_for_copies()")
replace("col > diagonal + row" "col > diagonal + row + (planted(test::PlantedBug::wrong_index) ? 1 : 0)")
replace("4 * Tiles::step)" "4 * Tiles::step - (planted(test::PlantedBug::short_shared_memory) ? 1 : 0))")

file(WRITE ${COPY} "#include \"tests/cuda/planted_bug.hpp\"\n${text}")

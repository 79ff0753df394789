{
  global: ibv_*; efadv_*;
  local: *;
};

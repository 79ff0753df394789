{
  global: mca_btl_weft_component;
  local: *;
};

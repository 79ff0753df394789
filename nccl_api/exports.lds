{
  global: ncclNetPlugin_v*; ncclGinPlugin_v*; ncclRmaPlugin_v*;
  local: *;
};

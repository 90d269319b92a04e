<?xml version="1.0" encoding="UTF-8"?>
<!-- Shared memory with room for 4K frames. There is no UDP, so even discovery stays on this machine. -->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_frames</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
      <maxMessageSize>33554432</maxMessageSize>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="benchmark" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_frames</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>

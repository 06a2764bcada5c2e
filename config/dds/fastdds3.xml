<?xml version="1.0"?>
<!-- Fast DDS 3 (Kilted) on this machine only: UDP bound to 127.0.0.1, with no multicast.
     Shared memory is left out. It stalls every node when the wall clock jumps, a killed node
     leaks its segment, and JPEG frames are small enough to do without. -->
<dds xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <!-- The bridge calls one of its own services to learn that its sockets are still being read. -->
  <library_settings><intraprocess_delivery>OFF</intraprocess_delivery></library_settings>
  <profiles>
    <transport_descriptors>
      <transport_descriptor>
        <transport_id>loopback</transport_id>
        <type>UDPv4</type>
        <!-- For bursts of frames; Linux grants up to net.core.rmem_max. -->
        <receiveBufferSize>4194304</receiveBufferSize>
        <maxInitialPeersRange>32</maxInitialPeersRange>
        <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>
      </transport_descriptor>
    </transport_descriptors>
    <participant profile_name="loopback" is_default_profile="true">
      <rtps>
        <useBuiltinTransports>false</useBuiltinTransports>
        <userTransports>
          <transport_id>loopback</transport_id>
        </userTransports>
        <!-- ROS matches types by name. Fast DDS 3.2's own exchange of them races with discovery,
             and can crash a node while the graph starts. -->
        <propertiesPolicy>
          <properties>
            <property><name>fastdds.type_propagation</name><value>disabled</value></property>
          </properties>
        </propertiesPolicy>
        <builtin>
          <!-- A plain `ros2 topic echo` calls out by multicast, which we do not hear. It finds
               us by these announcements, so they come more often than every 3 s. -->
          <discovery_config>
            <leaseAnnouncement><sec>0</sec><nanosec>300000000</nanosec></leaseAnnouncement>
          </discovery_config>
          <metatrafficUnicastLocatorList>
            <locator><udpv4><address>127.0.0.1</address></udpv4></locator>
          </metatrafficUnicastLocatorList>
          <initialPeersList>
            <locator><udpv4><address>127.0.0.1</address></udpv4></locator>
          </initialPeersList>
        </builtin>
      </rtps>
    </participant>
    <!-- A reader that lost a datagram, as when frames filled its socket, gets nothing more of that
         topic until a heartbeat makes it ask again. By default that takes up to 3 s. -->
    <data_writer profile_name="prompt_repair" is_default_profile="true">
      <times>
        <heartbeat_period><sec>0</sec><nanosec>100000000</nanosec></heartbeat_period>
      </times>
    </data_writer>
  </profiles>
</dds>
